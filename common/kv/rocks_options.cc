#include "common/kv/rocks_options.h"

#include <algorithm>

#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/table_properties_collectors.h>

#include "common/runtime/units.h"

namespace weft {

rocksdb::Options rocks_options(uint64_t memory_bytes, uint64_t filesystem_bytes) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.allow_fallocate = false;
  options.compression = rocksdb::kLZ4Compression;
  options.level_compaction_dynamic_level_bytes = true;
  options.max_background_jobs = 2;
  options.max_file_opening_threads = 1;
  options.max_open_files = 512;
  options.max_manifest_file_size = 4 * mib;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.max_log_file_size = 256 * kib;
  options.keep_log_file_num = 2;

  // Two memtables take at most half of the budget. Each has a log as large, which a crash replays
  // and which must fit in what is kept free on a small filesystem.
  options.max_write_buffer_number = 2;
  options.write_buffer_size =
      std::clamp(std::min(memory_bytes / 4, filesystem_bytes / 256), 256 * kib, 16 * mib);
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.allow_concurrent_memtable_write = false;

  // Scans step over erased keys one by one, until a compaction drops them.
  options.table_properties_collector_factories.push_back(
      rocksdb::NewCompactOnDeletionCollectorFactory(16384, 8192));

  rocksdb::BlockBasedTableOptions table;
  const uint64_t memtable_bytes = 2 * options.write_buffer_size;
  table.block_cache = rocksdb::NewLRUCache(
      std::max(memory_bytes, memtable_bytes + mib) - memtable_bytes, /*num_shard_bits=*/0);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Filters and indexes count against the cache, in pieces small enough to be read on a miss.
  table.cache_index_and_filter_blocks = true;
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

}  // namespace weft
