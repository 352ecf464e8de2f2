#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "common/runtime/result.h"

namespace weft::replay {

// The members of one JSON object. One that is null counts as missing.
class Fields {
 public:
  struct Other {};  // Neither text nor a whole number from 0 up.
  using Value = std::variant<Other, uint64_t, std::string>;
  using Members = std::vector<std::pair<std::string, Value>>;

  static Result<Fields> parse(std::string_view line);

  [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }

  // These give 0 or nothing for a missing member, and fail on one of another type.
  [[nodiscard]] Result<uint64_t> number(std::string_view key, uint64_t most) const;
  [[nodiscard]] Result<std::string_view> text(std::string_view key) const;

 private:
  [[nodiscard]] const Value* find(std::string_view key) const;

  Members members_;
};

}  // namespace weft::replay
