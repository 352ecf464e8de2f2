#pragma once

#include <cstddef>

namespace weft {

// The cores that this process may run on, or fewer where a cgroup's CPU quota allows fewer.
size_t usable_cores();

}  // namespace weft
