#pragma once

#include <cstdint>

#include <rocksdb/options.h>

namespace weft {

// How RocksDB is tuned for a memory budget, on a filesystem of that size.
rocksdb::Options rocks_options(uint64_t memory_bytes, uint64_t filesystem_bytes);

}  // namespace weft
