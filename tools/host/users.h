#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/runtime/result.h"

namespace weft {

// A user's name, or else a number. Fails with EINVAL.
Result<uint32_t> parse_user(const std::string& text);

std::optional<std::string> name_of_user(uint32_t uid);

}  // namespace weft
