#pragma once

#include "tools/top/page.h"

namespace weft::top {

// The choice after these bytes from the keyboard, or nothing if they say to quit.
std::optional<Choice> after_keys(std::string_view typed, Choice choice, const Frame& frame,
                                 Window window);

}  // namespace weft::top
