#pragma once

#include <string_view>

#include "common/config/quantity.h"
#include "meta/placement/policies.h"

namespace weft {

// A directory's split threshold as people write it, for pb::Placement.
inline Result<uint32_t> parse_split(std::string_view text) {
  if (text == "default") return 0;
  if (text == "never") return meta::never_split;
  const auto names = parse_integer(text, meta::least_split_entries, meta::most_split_entries);
  if (!names) return fail(EINVAL, "{}, never or default", names.error().message());
  return *names;
}

}  // namespace weft
