#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::top {

// Somebody's bytes as text that a terminal only shows, measured in the terminal's cells.
class Label {
 public:
  explicit Label(std::string_view bytes);

  [[nodiscard]] size_t width() const { return width_; }

  // Exactly that wide: padded, or with a "~" in place of its middle.
  [[nodiscard]] std::string fitted(size_t cells) const;

 private:
  struct Character {
    std::string text;
    size_t width = 1;
  };

  std::vector<Character> characters_;
  size_t width_ = 0;
};

}  // namespace weft::top
