#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tools/sim/trial.h"

// The keys that a grid can vary.
namespace weft::sweep {

struct Point {
  sim::Trial trial;
  sim::Model model;
};

struct Value {
  std::string label;                            // For people.
  std::optional<double> number = std::nullopt;  // For programs, unless it is a name. It is exact.

  bool operator==(const Value&) const = default;
};

inline constexpr std::string_view model_prefix = "model.";

struct Key {
  std::string_view name;  // Such as "servers" or "model.slow_server".
  Status (*set)(Point&, const std::string& text);
  Value (*get)(const Point&);

  [[nodiscard]] bool in_model() const { return name.starts_with(model_prefix); }
  [[nodiscard]] std::string_view short_name() const {
    return name.substr(in_model() ? model_prefix.size() : 0);
  }
};

std::span<const Key> all_keys();

}  // namespace weft::sweep
