#pragma once

#include <string>
#include <string_view>

namespace weft {

// Valid UTF-8 on one line: backslashes, stray bytes and whatever a terminal could act on become
// escapes such as \x0a.
std::string printable(std::string_view text);

bool is_utf8(std::string_view text);

}  // namespace weft
