#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>

// The verdicts that the Watch gives, and that mend() acts on.
namespace weft {

// From best to worst.
enum class Condition : uint8_t {
  well,
  quiet,  // Not heard from just now, so no reason to give up on another.
  down,
  lost,  // Down for so long that its copies belong elsewhere.
};

using ConditionOf = std::function<Condition(uint32_t holder)>;

// Whoever is not listed is well.
struct Conditions {
  // Good for as long as this is.
  [[nodiscard]] ConditionOf of_targets() const { return reader_of(targets); }
  [[nodiscard]] ConditionOf of_metas() const { return reader_of(metas); }

  bool operator==(const Conditions&) const = default;

  std::map<uint32_t, Condition> targets;
  std::map<uint32_t, Condition> metas;
  std::set<uint32_t> full_targets;
  bool stopped_waiting = false;  // For targets that have never joined.

 private:
  static ConditionOf reader_of(const std::map<uint32_t, Condition>& listed) {
    return [&listed](uint32_t holder) {
      const auto found = listed.find(holder);
      return found == listed.end() ? Condition::well : found->second;
    };
  }
};

}  // namespace weft
