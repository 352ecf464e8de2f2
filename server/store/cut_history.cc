#include "server/store/cut_history.h"

#include <algorithm>

#include "server/store/records.pb.h"

namespace weft {

CutHistory CutHistory::decode(const pb::DataRecord& record) {
  const auto step_of = [](const pb::DataRecord::Cut& cut) {
    return Step{.generation = cut.truncate_generation(), .size = cut.size()};
  };
  CutHistory history;
  for (const auto& cut : record.cuts()) history.steps_.push_back(step_of(cut));
  history.forgotten_ = step_of(record.forgotten());
  return history;
}

void CutHistory::encode(pb::DataRecord& record) const {
  const auto fill = [](pb::DataRecord::Cut* cut, const Step& step) {
    cut->set_truncate_generation(step.generation);
    cut->set_size(step.size);
  };
  for (const Step& step : steps_) fill(record.add_cuts(), step);
  if (forgotten_.generation > 0) fill(record.mutable_forgotten(), forgotten_);
}

void CutHistory::add(uint64_t generation, uint64_t size) {
  const auto covers = [](const Step& a, const Step& b) {
    return a.generation >= b.generation && a.size <= b.size;
  };
  const Step cut{.generation = generation, .size = size};
  if (std::ranges::any_of(steps_, [&](const Step& step) { return covers(step, cut); })) return;
  std::erase_if(steps_, [&](const Step& step) { return covers(cut, step); });
  steps_.insert(std::ranges::upper_bound(steps_, generation, {}, &Step::generation), cut);
  if (covers(cut, forgotten_)) forgotten_ = {};
  if (steps_.size() <= max_steps) return;

  const Step oldest = steps_.front();
  steps_.erase(steps_.begin());
  forgotten_ = forgotten_.generation == 0
                   ? oldest
                   : Step{.generation = std::max(forgotten_.generation, oldest.generation),
                          .size = std::min(forgotten_.size, oldest.size)};
}

Result<uint64_t> CutHistory::clip(uint64_t generation, uint64_t offset, uint64_t end) const {
  const auto next = std::ranges::upper_bound(steps_, generation, {}, &Step::generation);
  if (next != steps_.end()) end = std::clamp(next->size, offset, end);
  if (generation < forgotten_.generation && end > std::max(offset, forgotten_.size)) {
    return fail(EIO, "a write came more than {} truncations late", max_steps);
  }
  return end;
}

}  // namespace weft
