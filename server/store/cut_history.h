#pragma once

#include <cstdint>
#include <vector>

#include "common/runtime/result.h"

namespace weft {

namespace pb {
class DataRecord;
}  // namespace pb

// The cuts of one file's data, as far as late writes need them. A cut makes every earlier one to a
// larger size redundant, so what remains is a staircase: sizes rise with generations.
class CutHistory {
 public:
  static constexpr size_t max_steps = 32;

  static CutHistory decode(const pb::DataRecord& record);
  void encode(pb::DataRecord& record) const;

  // Cuts may come in any order, and more than once.
  void add(uint64_t generation, uint64_t size);

  // Where a write of [offset, end) under that generation ends, given the cuts since; at `offset`
  // if nothing is left. Fails, rather than guess, if that depends on a forgotten cut.
  [[nodiscard]] Result<uint64_t> clip(uint64_t generation, uint64_t offset, uint64_t end) const;

  [[nodiscard]] uint64_t latest_generation() const {
    return steps_.empty() ? 0 : steps_.back().generation;
  }
  [[nodiscard]] size_t memory_bytes() const { return steps_.capacity() * sizeof(Step); }

 private:
  struct Step {
    uint64_t generation = 0;
    uint64_t size = 0;
  };

  std::vector<Step> steps_;
  Step forgotten_;  // The highest generation and the least size of the steps that were dropped.
};

}  // namespace weft
