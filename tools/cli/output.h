#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "common/runtime/printable.h"

namespace weft::cli {

// Unlike fmt::print, these do not throw when the stream is closed or full.
void print_line(std::string_view line);
void warn(std::string_view message);

template <class... Args>
void say(fmt::format_string<Args...> pattern, Args&&... args) {
  print_line(fmt::format(pattern, std::forward<Args>(args)...));
}

// Prints rows in columns as wide as their cells. `alignment` has a '<' or a '>' for each column.
void print_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows);

using weft::printable;

// A path as a user would have to type it to a shell.
std::string shell_word(std::string_view word);

}  // namespace weft::cli
