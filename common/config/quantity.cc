#include "common/config/quantity.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>

#include "common/runtime/units.h"

namespace weft {
namespace {

constexpr std::string_view size_prefixes = "KMGTPE";
constexpr size_t max_digits = 19;  // So that they fit in 64 bits, whatever they are.

struct TimeUnit {
  std::string_view name;
  Duration length;
};

constexpr std::array<TimeUnit, 7> time_units{
    {{"h", 1h}, {"min", 1min}, {"s", 1s}, {"ms", 1ms}, {"us", 1us}, {"m", 1min}, {"sec", 1s}}};

// A decimal number, as digits / divisor, and the unit after it in lower case.
struct Quantity {
  uint64_t digits = 0;
  uint64_t divisor = 1;
  std::string unit;

  // Rounded down. Nothing if that exceeds an int64_t.
  [[nodiscard]] std::optional<uint64_t> times(uint64_t factor) const {
    const __uint128_t product = __uint128_t{digits} * factor / divisor;
    if (product > INT64_MAX) return std::nullopt;
    return static_cast<uint64_t>(product);
  }
};

std::string_view trim(std::string_view text) {
  constexpr std::string_view no_break_space = "\u00A0";  // Comes with "1 GiB" pasted from a page.
  if (text.starts_with(no_break_space)) text.remove_prefix(no_break_space.size());
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::optional<Quantity> split(std::string_view text) {
  text = trim(text);
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const auto points = static_cast<size_t>(std::ranges::count(number, '.'));
  if (points > 1 || number.size() == points || number.size() - points > max_digits) return {};

  Quantity quantity;
  bool past_point = false;
  for (const char digit : number) {
    if (digit == '.') {
      past_point = true;
      continue;
    }
    quantity.digits = (quantity.digits * 10) + (digit - '0');
    if (past_point) quantity.divisor *= 10;
  }
  for (const unsigned char letter : trim(text.substr(number.size()))) {
    quantity.unit += static_cast<char>(std::tolower(letter));
  }
  return quantity;
}

std::optional<uint64_t> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = size_prefixes.find(static_cast<char>(std::toupper(unit.front())));
  unit.remove_prefix(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!unit.empty() && unit != "b" && unit != "i" && unit != "ib") return std::nullopt;
  return kib << (10 * power);
}

}  // namespace

Result<int64_t> parse_integer(std::string_view text, int64_t min, int64_t max) {
  const std::string_view digits = trim(text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end() || value < min || value > max) {
    return fail(EINVAL, R"("{}" is not a whole number from {} to {})", text, min, max);
  }
  return value;
}

Result<uint64_t> parse_size(std::string_view text) {
  const std::optional<Quantity> quantity = split(text);
  const std::optional<uint64_t> unit = quantity ? bytes_in(quantity->unit) : std::nullopt;
  if (!quantity || !unit || (*unit == 1 && quantity->divisor != 1)) {
    return fail(EINVAL, R"("{}" is not a size, such as 65536, 64K or 4MiB)", text);
  }
  const std::optional<uint64_t> bytes = quantity->times(*unit);
  if (!bytes) return fail(EINVAL, R"("{}" is too large)", text);
  return *bytes;
}

Result<Duration> parse_duration(std::string_view text) {
  if (const std::optional<Quantity> quantity = split(text)) {
    for (const auto& [name, length] : time_units) {
      if (quantity->unit != name) continue;
      const std::optional<uint64_t> ticks = quantity->times(length.count());
      if (!ticks) return fail(EINVAL, R"("{}" is too long)", text);
      return Duration(*ticks);
    }
  }
  return fail(EINVAL, R"("{}" is not a duration with a unit, such as "500ms", "20s" or "2min")",
              text);
}

std::string format_size(uint64_t bytes) {
  size_t power = 0;
  for (; bytes != 0 && bytes % kib == 0; ++power) bytes /= kib;
  if (power == 0) return fmt::format("{} B", bytes);
  return fmt::format("{} {}iB", bytes, size_prefixes[power - 1]);
}

std::string format_duration(Duration duration) {
  for (const auto& [name, length] : time_units) {
    if (duration % length == 0ns) return fmt::format("{}{}", duration / length, name);
  }
  return fmt::format("{}.{:09}s", duration / 1s, (duration % 1s) / 1ns);
}

std::string format_rounded_size(uint64_t bytes) {
  if (bytes < kib) return fmt::format("{} B", bytes);
  size_t power = 0;
  while (bytes >> (10 * (power + 1)) >= kib) ++power;
  return fmt::format("{:.1f} {}iB",
                     static_cast<double>(bytes) / static_cast<double>(kib << (10 * power)),
                     size_prefixes[power]);
}

}  // namespace weft
