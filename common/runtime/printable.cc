#include "common/runtime/printable.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

namespace weft {
namespace {

// Rules out overlong forms, surrogates, and whatever lies past U+10FFFF.
bool may_start_character(unsigned first, unsigned second) {
  if (first == 0xe0) return second >= 0xa0;
  if (first == 0xed) return second < 0xa0;
  if (first == 0xf0) return second >= 0x90;
  if (first == 0xf4) return second < 0x90;
  return first >= 0xc2 && first < 0xf4;
}

unsigned char byte_of(std::string_view text, size_t at) { return at < text.size() ? text[at] : 0; }

// Empty unless the text starts with valid UTF-8.
std::string_view first_character(std::string_view text) {
  // The ones that a character starts with give its length.
  const size_t length = std::countl_one(byte_of(text, 0));
  if (length == 0) return text.substr(0, 1);
  bool valid = may_start_character(byte_of(text, 0), byte_of(text, 1));
  for (size_t i = 1; i < length; ++i) valid &= (byte_of(text, i) & 0xc0) == 0x80;
  return text.substr(0, valid ? length : 0);
}

bool is_control(std::string_view character) {
  const unsigned first = byte_of(character, 0);
  return first < ' ' || first == 0x7f || (first == 0xc2 && byte_of(character, 1) < 0xa0);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    const bool plain = !character.empty() && !is_control(character) && character != "\\";
    result += plain ? std::string(character) : fmt::format("\\x{:02x}", byte_of(text, 0));
    text.remove_prefix(plain ? character.size() : 1);
  }
  return result;
}

bool is_utf8(std::string_view text) {
  while (const size_t length = first_character(text).size()) text.remove_prefix(length);
  return text.empty();
}

}  // namespace weft
