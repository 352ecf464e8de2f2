#pragma once

#include <string_view>

namespace weft {

// Whether the path is the directory or lies below it, by their text alone. Neither ends in a slash.
constexpr bool lies_within(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) &&
         (path.size() == directory.size() || path[directory.size()] == '/');
}

}  // namespace weft
