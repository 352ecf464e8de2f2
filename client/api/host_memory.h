#pragma once

#include "client/api/memory.h"

namespace weft::api {

// Fails with EFAULT unless all of it is mapped and readable and, if `writable`, writable.
Result<std::unique_ptr<Memory>> adopt_host_memory(std::span<char> memory, bool writable);

}  // namespace weft::api
