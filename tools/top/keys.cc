#include "tools/top/keys.h"

#include <algorithm>

namespace weft::top {
namespace {

// One character, or one escape sequence as its end: "\033[A" and "\033OA" both give "[A".
std::string take_key(std::string_view& typed) {
  const bool sequence = typed.starts_with("\033[") || typed.starts_with("\033O");
  if (!sequence) return std::string(std::exchange(typed, typed.substr(1)).substr(0, 1));
  const size_t end = std::min(typed.find_first_not_of("0123456789;", 2), typed.size() - 1) + 1;
  return "[" + std::string(std::exchange(typed, typed.substr(end)).substr(2, end - 2));
}

// Steps through the name and the figures that are shown, round and round.
std::optional<Figure> next_sort(const Choice& choice, bool forward) {
  std::vector<std::optional<Figure>> order{std::nullopt};
  if (choice.view) {
    order.insert(order.end(), figures_of(*choice.view).begin(), figures_of(*choice.view).end());
  } else {
    for (size_t i = 0; i < figure_count; ++i) order.emplace_back(static_cast<Figure>(i));
  }
  const size_t at = (std::ranges::find(order, choice.sort) - order.begin()) % order.size();
  return order[(at + (forward ? 1 : order.size() - 1)) % order.size()];
}

std::optional<View> next_view(std::optional<View> view) {
  if (view == views.back()) return std::nullopt;
  return views.at(view ? std::to_underlying(*view) + 1 : 0);
}

// Says whether the key was one of these.
bool rearrange(std::string_view key, Choice& choice) {
  constexpr std::string_view view_keys = "jcsh";
  if (key.size() == 1 && view_keys.contains(key)) {
    choice.view = views.at(view_keys.find(key));
  } else if (key == "a") {
    choice.view.reset();
  } else if (key == "\t") {
    choice.view = next_view(choice.view);
  } else if (key == ">" || key == "[C" || key == "<" || key == "[D") {
    choice.sort = next_sort(choice, key == ">" || key == "[C");
  } else if (key == "r") {
    choice.reversed = !choice.reversed;
  } else {
    return false;
  }
  return true;
}

size_t scrolled(std::string_view key, size_t first, size_t rows, size_t page) {
  const size_t last = rows - std::min(rows, page);
  first = std::min(first, last);
  if (key == "[A") return first - std::min<size_t>(first, 1);
  if (key == "[B") return std::min(first + 1, last);
  if (key == "[5~") return first - std::min(first, page);
  if (key == "[6~") return std::min(first + page, last);
  return first;
}

}  // namespace

std::optional<Choice> after_keys(std::string_view typed, Choice choice, const Frame& frame,
                                 Window window) {
  while (!typed.empty()) {
    const std::string key = take_key(typed);
    if (key == "q") return std::nullopt;
    if (rearrange(key, choice)) {
      choice.first_row = 0;
    } else if (choice.view) {
      choice.first_row =
          scrolled(key, choice.first_row, frame[*choice.view].size(), rows_in(window));
    }
  }
  return choice;
}

}  // namespace weft::top
