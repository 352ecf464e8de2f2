#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/bench/statistics.h"
#include "tools/sweep/keys.h"

namespace weft::sweep {

inline constexpr size_t max_series = 8;  // More cannot be told apart.

// Medians with error bars. All its strings are text.
struct Plot {
  struct Series {
    std::string label;
    std::vector<std::optional<bench::Spread>> marks;  // One for each value of x, if it has one.
  };

  std::string title;
  std::string subtitle;
  std::string notice;  // Stands out.
  std::string x_title;
  std::string y_title;
  std::string legend_title;  // Empty for no legend.
  std::vector<std::string> notes;
  bool log_scale = false;
  bench::Spread span;  // The y axis covers it. It holds all the bars, and is above 0.

  std::vector<Value> x;
  std::vector<Series> series;
};

// It stands alone or within HTML, and has its own background, for dark pages.
std::string as_svg(const Plot& plot);

}  // namespace weft::sweep
