#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace weft::cli {

// A report to print as JSON. It keeps the JSON library, which is slow to compile, in one file.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;
  using Value =
      std::variant<std::nullptr_t, bool, int64_t, uint64_t, double, std::string, Array, Object>;

  Json() = default;
  Json(bool value) : value_(value) {}
  Json(std::signed_integral auto value) : value_(int64_t{value}) {}
  Json(std::unsigned_integral auto value) : value_(uint64_t{value}) {}
  Json(std::floating_point auto value) : value_(double{value}) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(Array value);
  Json(Object value);

  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  static Json list(const auto& values) { return Array(values.begin(), values.end()); }

  // In order of key.
  static Json counts(const auto& by_name) {
    const std::map<std::string, uint64_t> sorted(by_name.begin(), by_name.end());
    return Object(sorted.begin(), sorted.end());
  }

  [[nodiscard]] const Value& value() const { return value_; }

  // On one line. Bytes that are not UTF-8 become U+FFFD.
  [[nodiscard]] std::string text() const;

 private:
  Value value_;
};

void print_json(const Json& report);

}  // namespace weft::cli
