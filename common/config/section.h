#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <toml++/toml.h>

#include "common/runtime/result.h"

namespace weft {

// One table of a TOML file, read with errors that name the file, the line and the key.
class Section {
 public:
  // The table must come from parse_toml, and outlive the section.
  explicit Section(const toml::table& table, std::string name = "")
      : table_(&table), name_(std::move(name)) {}

  // Refuses any other key, and suggests the nearest of these.
  [[nodiscard]] Status allow_only(std::span<const std::string_view> keys) const;
  [[nodiscard]] bool has(std::string_view key) const { return table_->contains(key); }
  [[nodiscard]] std::vector<std::string_view> keys() const;

  // All of these fail if the key is missing.
  [[nodiscard]] Result<std::string> text(std::string_view key) const;
  [[nodiscard]] Result<std::string> text_or_number(std::string_view key) const;
  [[nodiscard]] Result<uint32_t> integer(std::string_view key, uint32_t min, uint32_t max) const;
  [[nodiscard]] Result<std::vector<std::string>> texts(std::string_view key) const;
  [[nodiscard]] Result<Section> section(std::string_view key) const;
  [[nodiscard]] Result<std::vector<Section>> sections(std::string_view key) const;
  // Takes [key] as well as [[key]].
  [[nodiscard]] Result<std::vector<Section>> one_or_more(std::string_view key) const;

  // The key's line, or the table's own if it lacks the key.
  [[nodiscard]] uint32_t line_of(std::string_view key) const;
  [[nodiscard]] Failure refuse(std::string_view key, std::string_view why) const;

 private:
  [[nodiscard]] Result<const toml::node*> find(std::string_view key) const;
  [[nodiscard]] std::string name_of(std::string_view key) const;

  const toml::table* table_;
  std::string name_;
};

Result<toml::table> parse_toml(std::string_view text, const std::string& path);

}  // namespace weft
