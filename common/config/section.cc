#include "common/config/section.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include <fmt/format.h>

namespace weft {
namespace {

// It bounds how deep dotted keys can nest, and with that the parser's stack.
constexpr size_t max_line_size = 8192;

size_t edit_distance(std::string_view typed, std::string_view known) {
  std::vector<size_t> row(known.size() + 1);
  // NOLINTNEXTLINE(modernize-use-ranges): libstdc++ 12 has no ranges::iota.
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : typed) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < known.size(); ++i) {
      const size_t replaced = diagonal + (std::tolower(letter) == known[i] ? 0 : 1);
      diagonal = std::exchange(row[i + 1], std::min({replaced, row[i] + 1, row[i + 1] + 1}));
    }
  }
  return row.back();
}

std::string advice_for(std::string_view typed, std::span<const std::string_view> keys) {
  if (keys.empty()) return "there are none here";
  const std::string_view nearest = std::ranges::min(
      keys, {}, [typed](std::string_view key) { return edit_distance(typed, key); });
  if (edit_distance(typed, nearest) <= std::max<size_t>(2, typed.size() / 3)) {
    return fmt::format(R"(did you mean "{}"?)", nearest);
  }
  return fmt::format("the keys here are {}", fmt::join(keys, ", "));
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start < text.size(); start += lines.back().size() + 1) {
    lines.push_back(text.substr(start, text.find('\n', start) - start));
  }
  return lines;
}

// The commonest slip is `memory = 4G`.
bool lacks_quotes(std::string_view line, size_t column) {
  const size_t equals = line.find('=');
  if (equals >= column || line.substr(0, line.size() - 1).contains('\r')) return false;
  const size_t value = line.find_first_not_of(" \t\r", equals + 1);
  return value != std::string_view::npos && !std::string_view("\"'[{").contains(line[value]);
}

}  // namespace

Result<toml::table> parse_toml(std::string_view text, const std::string& path) {
  if (text.contains('\0')) {
    return fail(EINVAL, "{}: this is binary or UTF-16; a config is text in UTF-8", path);
  }
  const std::vector<std::string_view> lines = lines_of(text);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].size() > max_line_size) {
      return fail(EINVAL, "{}:{}: the line is longer than {} bytes", path, i + 1, max_line_size);
    }
  }
  try {
    return toml::parse(text, std::string_view(path));
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    const bool unquoted = line - 1 < lines.size() &&
                          lacks_quotes(lines[line - 1], error.source().begin.column) &&
                          !error.description().contains("redefine");
    return fail(EINVAL, "{}:{}: {}{}", path, line, error.description(),
                unquoted ? R"(; text, sizes and durations go in plain quotes, as in "4M")" : "");
  }
}

Status Section::allow_only(std::span<const std::string_view> keys) const {
  for (const auto& [key, value] : *table_) {
    if (std::ranges::find(keys, key.str()) == keys.end()) {
      return refuse(key.str(), "unknown key; " + advice_for(key.str(), keys));
    }
  }
  return {};
}

std::vector<std::string_view> Section::keys() const {
  std::vector<std::string_view> all;
  for (const auto& [key, value] : *table_) all.push_back(key.str());
  return all;
}

Result<std::string> Section::text(std::string_view key) const {
  WEFT_ASSIGN(const toml::node* node, find(key));
  if (!node->is_string()) return refuse(key, "it takes text in quotes");
  const std::string& value = node->as_string()->get();
  if (value.empty()) return refuse(key, "it is empty");
  if (std::ranges::any_of(value, [](unsigned char c) { return std::iscntrl(c) != 0; })) {
    return refuse(key, "it holds a control character");
  }
  return value;
}

Result<std::string> Section::text_or_number(std::string_view key) const {
  WEFT_ASSIGN(const toml::node* node, find(key));
  if (node->is_integer()) return std::to_string(node->as_integer()->get());
  return text(key);
}

Result<uint32_t> Section::integer(std::string_view key, uint32_t min, uint32_t max) const {
  WEFT_ASSIGN(const toml::node* node, find(key));
  const auto* number = node->as_integer();
  if (number == nullptr || number->get() < min || number->get() > max) {
    return refuse(key, fmt::format("it takes a whole number from {} to {}, unquoted", min, max));
  }
  return static_cast<uint32_t>(number->get());
}

Result<std::vector<std::string>> Section::texts(std::string_view key) const {
  WEFT_ASSIGN(const toml::node* node, find(key));
  const Failure refusal = refuse(key, R"(it takes a list of text, such as ["a", "b"])");
  if (!node->is_array()) return refusal;
  std::vector<std::string> values;
  for (const toml::node& element : *node->as_array()) {
    if (!element.is_string()) return refusal;
    values.push_back(element.as_string()->get());
  }
  return values;
}

Result<Section> Section::section(std::string_view key) const {
  WEFT_ASSIGN(const toml::node* node, find(key));
  if (!node->is_table()) return refuse(key, fmt::format("write it as [{}]", name_of(key)));
  return Section(*node->as_table(), name_of(key));
}

Result<std::vector<Section>> Section::sections(std::string_view key) const {
  WEFT_ASSIGN(const toml::node* node, find(key));
  if (!node->is_array_of_tables()) {
    return refuse(key, fmt::format("write it as [[{}]], once or more", name_of(key)));
  }
  std::vector<Section> sections;
  for (const toml::node& element : *node->as_array()) {
    sections.emplace_back(*element.as_table(), name_of(key));
  }
  return sections;
}

Result<std::vector<Section>> Section::one_or_more(std::string_view key) const {
  if (const Result<Section> only = section(key)) return std::vector{*only};
  return sections(key);
}

uint32_t Section::line_of(std::string_view key) const {
  const toml::node* node = table_->get(key);
  return (node != nullptr ? node : table_)->source().begin.line;
}

Failure Section::refuse(std::string_view key, std::string_view why) const {
  const toml::source_path_ptr& path = table_->source().path;
  return fail(EINVAL, "{}:{}: {}: {}", path ? *path : "config", line_of(key), name_of(key), why);
}

Result<const toml::node*> Section::find(std::string_view key) const {
  if (!has(key)) return refuse(key, "it is missing");
  return table_->get(key);
}

std::string Section::name_of(std::string_view key) const {
  return name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
}

}  // namespace weft
