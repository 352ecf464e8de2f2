#include "tools/paths/migrator.h"

#include <algorithm>
#include <thread>

#include "common/layout/geometry.h"
#include "tools/paths/control.h"

namespace weft {
namespace {

// Short enough for smooth progress, and for a killed command's copy to stop soon.
constexpr uint64_t longest_step = 32 * mib;
constexpr uint64_t steps_per_second = 4;

uint64_t step_size(uint64_t bytes_per_second) {
  if (bytes_per_second == 0) return longest_step;
  const uint64_t size = std::clamp(bytes_per_second / steps_per_second, block_size, longest_step);
  return round_down(size, size < chunk_size ? block_size : chunk_size);
}

}  // namespace

Result<pb::MigrationProgress> Migrator::migrate(int fd, const pb::LayoutSpec& layout,
                                                const Watcher& watch) {
  for (int made = 1;; ++made) {
    Result<pb::MigrationProgress> outcome = attempt(fd, layout, watch);
    if (!outcome.failed_with(ECANCELED)) return outcome;
    if (made < options_.attempts) continue;
    return fail(EBUSY, "{}{}; it is unharmed, so try again when it is at rest",
                outcome.error().message(), made > 1 ? fmt::format(", {} times", made) : "");
  }
}

Result<pb::MigrationProgress> Migrator::attempt(int fd, const pb::LayoutSpec& layout,
                                                const Watcher& watch) {
  pb::MigrationStep step;
  *step.mutable_start() = layout;
  step.set_inherited(options_.inherited);
  step.set_max_bytes(step_size(options_.bytes_per_second));
  for (uint64_t copied = 0;; step.clear_start()) {
    const Clock::time_point began = Clock::now();
    WEFT_ASSIGN(pb::MigrationProgress progress, step_migration(fd, step));
    watch(progress);
    pace(began, progress.copied_bytes() - std::min(copied, progress.copied_bytes()));
    if (progress.state() != pb::MigrationProgress::COPYING) return progress;
    copied = progress.copied_bytes();
  }
}

// Each step takes its own time, so a stall is never made up for with a burst.
void Migrator::pace(Clock::time_point began, uint64_t bytes) const {
  if (options_.bytes_per_second == 0) return;
  const std::chrono::duration<double> due(static_cast<double>(bytes) /
                                          static_cast<double>(options_.bytes_per_second));
  std::this_thread::sleep_for(due - (Clock::now() - began));
}

}  // namespace weft
