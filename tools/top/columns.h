#pragma once

#include <span>
#include <string_view>

#include "common/runtime/result.h"
#include "tools/cli/json.h"
#include "tools/top/frame.h"

// What each view shows, what that is called, and in which order.
namespace weft::top {

std::string_view name_of(View view);
std::string_view name_of(State state);

// From the left. A narrow window loses the last ones.
std::span<const Figure> figures_of(View view);

std::string_view heading_of(Figure figure);

// At most `figure_width` characters.
inline constexpr size_t figure_width = 6;
std::string text_of(Figure figure, std::optional<double> value);

// What the user has asked to see.
struct Choice {
  [[nodiscard]] bool shows(View which) const { return view.value_or(which) == which; }

  std::optional<View> view;                             // Else all.
  std::optional<Figure> sort = Figure::operation_rate;  // The largest first. Else by name.
  bool reversed = false;
  size_t first_row = 0;  // In a single view.
};

// These fail with EINVAL, and list what there is.
Result<View> parse_view(std::string_view text);
Result<std::optional<Figure>> parse_sort(std::string_view text);

// A view that lacks the chosen figure is in order of name. Rows that lack it come last.
std::vector<const Row*> sorted_rows(const Frame& frame, View view, const Choice& choice);

cli::Json json_of(const Frame& frame, const Choice& choice);

}  // namespace weft::top
