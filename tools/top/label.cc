#include "tools/top/label.h"

#include <algorithm>
#include <bit>
#include <clocale>
#include <cwchar>

#include "common/runtime/printable.h"

namespace weft::top {
namespace {

// Of one character in UTF-8, whatever the user's locale. It is below 1 if that is not known.
int width_of(std::string_view character) {
  if (character.size() == 1) return 1;
  static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = ::uselocale(utf8);
  wchar_t wide = 0;
  std::mbstate_t state{};
  const size_t taken = std::mbrtowc(&wide, character.data(), character.size(), &state);
  const int width = taken == character.size() ? ::wcwidth(wide) : -1;
  ::uselocale(before);
  return width;
}

}  // namespace

Label::Label(std::string_view bytes) {
  const std::string text = printable(bytes);
  for (size_t at = 0; at < text.size();) {
    const size_t size = std::max(std::countl_one(static_cast<unsigned char>(text[at])), 1);
    std::string character = text.substr(at, size);
    const int width = width_of(character);
    // One that takes no cell may act on its neighbours, as a change of direction does.
    characters_.push_back(
        width < 1 ? Character{.text = "?"}
                  : Character{.text = std::move(character), .width = static_cast<size_t>(width)});
    width_ += characters_.back().width;
    at += size;
  }
}

std::string Label::fitted(size_t cells) const {
  if (cells == 0) return "";
  const bool cut = width_ > cells;
  size_t used = cut ? 1 : 0;
  std::string head;
  for (const Character& next : characters_) {
    if (cut && used + next.width > (cells / 2) + 1) break;
    head += next.text;
    used += next.width;
  }
  std::string tail;
  for (auto next = characters_.rbegin(); cut && used + next->width <= cells; ++next) {
    tail.insert(0, next->text);
    used += next->width;
  }
  return head + (cut ? "~" : "") + tail + std::string(cells - used, ' ');
}

}  // namespace weft::top
