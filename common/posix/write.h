#pragma once

#include <unistd.h>

#include <string_view>

#include "common/runtime/result.h"

namespace weft {

// For a descriptor that blocks. `what` starts a failure's cause.
inline Status write_all(int file, std::string_view bytes, std::string_view what) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return fail_errno(what);
    if (count > 0) bytes.remove_prefix(count);
  }
  return {};
}

}  // namespace weft
