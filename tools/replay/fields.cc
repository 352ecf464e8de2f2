#include "tools/replay/fields.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

namespace weft::replay {
namespace {

// Takes the parser's events, which costs far less than a document for each line.
class Collector {
 public:
  explicit Collector(Fields::Members& members) : members_(members) {}

  [[nodiscard]] std::optional<size_t> broken_at() const { return broken_at_; }

  [[nodiscard]] bool null() const { return depth_ > 0; }
  bool boolean(bool /*value*/) { return add({}); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return add({}); }
  bool number_integer(int64_t /*negative*/) { return add({}); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool string(std::string& value) { return add(value); }

  // Tools such as jq write large numbers with an exponent.
  bool number_float(double value, const std::string& /*text*/) {
    const bool whole = value >= 0 && value < 0x1p64 && value == std::floor(value);
    return whole ? add(static_cast<uint64_t>(value)) : add({});
  }

  bool key(std::string& key) {
    key_ = key;
    return true;
  }

  bool start_object(size_t /*size*/) { return (depth_ == 0 || add({})) && ++depth_ > 0; }
  bool start_array(size_t /*size*/) { return add({}) && ++depth_ > 0; }
  bool end_object() { return --depth_ >= 0; }
  bool end_array() { return --depth_ >= 0; }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*what*/) {
    broken_at_ = position;
    return false;
  }

 private:
  bool add(Fields::Value value) {
    if (depth_ == 1) members_.emplace_back(std::move(key_), std::move(value));
    return depth_ > 0;
  }

  Fields::Members& members_;
  std::string key_;
  int depth_ = 0;
  std::optional<size_t> broken_at_;
};

}  // namespace

Result<Fields> Fields::parse(std::string_view line) {
  // The parser would take it for the end, and pass over the rest.
  if (line.contains('\0')) return fail(EINVAL, "has a zero byte; a trace is plain text in UTF-8");
  Fields fields;
  fields.members_.reserve(24);
  Collector collector(fields.members_);
  if (nlohmann::json::sax_parse(line, &collector)) return fields;
  const std::optional<size_t> column = collector.broken_at();
  if (!column) return fail(EINVAL, "is not a JSON object; a trace has one on each line");
  if (*column > line.size()) return fail(EINVAL, "ends in the middle of its JSON");
  return fail(EINVAL, "is not valid JSON at column {}", *column);
}

const Fields::Value* Fields::find(std::string_view key) const {
  const auto found = std::ranges::find(members_, key, &Members::value_type::first);
  return found == members_.end() ? nullptr : &found->second;
}

Result<uint64_t> Fields::number(std::string_view key, uint64_t most) const {
  const Value* value = find(key);
  if (value == nullptr) return 0;
  const auto* number = std::get_if<uint64_t>(value);
  if (number != nullptr && *number <= most) return *number;
  return fail(EINVAL, R"("{}" must be a whole number from 0 to {}{})", key, most,
              std::holds_alternative<std::string>(*value) ? ", without quotes" : "");
}

Result<std::string_view> Fields::text(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) return "";
  if (const auto* text = std::get_if<std::string>(value)) return *text;
  return fail(EINVAL, R"("{}" must be text in quotes)", key);
}

}  // namespace weft::replay
