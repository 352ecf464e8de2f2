#pragma once

#include <unistd.h>

#include <algorithm>
#include <string>

#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"
#include "common/runtime/units.h"

namespace weft {

// Reads to the end of the file, or until it has `most` bytes. `what` starts a failure's cause.
inline Result<std::string> read_up_to(const Descriptor& file, size_t most, std::string_view what) {
  std::string text;
  size_t size = 0;
  while (size < most) {
    if (size == text.size()) text.resize(std::min(most, std::max<size_t>(2 * size, 16 * kib)));
    const ssize_t count = ::read(file.get(), &text[size], text.size() - size);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return fail_errno(what);
    if (count > 0) size += count;
  }
  text.resize(size);
  return text;
}

}  // namespace weft
