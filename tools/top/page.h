#pragma once

#include "tools/top/columns.h"

// A frame as lines of text.
namespace weft::top {

struct Window {
  size_t columns = 80;
  size_t rows = 24;
};

struct Line {
  std::string text;
  bool heading = false;
};

// With every row, for a pipe or a file.
std::vector<Line> whole_page(const Frame& frame, const Choice& choice);

// No wider and no taller than the window, whose last line names the keys.
std::vector<Line> fitted_page(const Frame& frame, const Choice& choice, Window window);

// How many rows of a single view that shows.
size_t rows_in(Window window);

}  // namespace weft::top
