#include "tools/doctor/observe/sampler.h"

#include "tools/doctor/tally.h"

namespace weft::doctor {
namespace {

constexpr size_t max_threads = 1024;

// More threads take turns, so that watching costs the same however many there are.
constexpr size_t threads_per_round = 16;

}  // namespace

void Sampler::follow(pid_t thread) {
  if (thread == 0 || threads_.size() >= max_threads || threads_.contains(thread) ||
      out_of_sight_.contains(thread)) {
    return;
  }
  const std::optional<Glimpse> first = glimpse_of(thread);
  if (!first) {
    out_of_sight_.insert(thread);
    return;
  }
  const pid_t parent = members_.parent_of(thread);
  threads_.emplace(thread, Followed{.parent = parent, .wait = ThreadWait(*first)});
  follow(parent);
}

void Sampler::look() {
  for (size_t i = 0; i < std::min(threads_.size(), threads_per_round); ++i) {
    const auto next = threads_.upper_bound(last_seen_);
    last_seen_ = (next == threads_.end() ? threads_.begin() : next)->first;
    glimpses_.emplace_back(last_seen_, glimpse_of(last_seen_));
  }
}

void Sampler::note(const trace::Record& record, Instant ended) {
  const auto thread = static_cast<pid_t>(record.thread);
  follow(thread);
  const auto found = threads_.find(thread);
  if (found == threads_.end()) return note_by_trace(record, ended);

  auto& [parent, wait] = found->second;
  wait.note(record, ended);
  const Instant from = std::max(ended - record.duration, began_);
  const Instant to = std::min(ended, wait.since());
  if (from < to && is_awaited(record)) {
    share_.add(thread, parent, {.from = from, .to = to, .waited = to - from});
  }
}

void Sampler::note_by_trace(const trace::Record& record, Instant ended) {
  const Instant from = std::max(ended - record.duration, began_);
  if (from >= ended || !is_awaited(record)) return;
  share_.add(record.thread, 0, {.from = from, .to = ended, .waited = ended - from});
  by_trace_alone_ += ended - from;
}

void Sampler::settle() {
  for (const auto& [thread, glimpse] : glimpses_) {
    auto& [parent, wait] = threads_.at(thread);
    if (!glimpse) {
      share_.add(thread, parent, wait.remainder());
      threads_.erase(thread);
    } else if (const std::optional<Stretch> stretch = wait.see(*glimpse)) {
      share_.add(thread, parent, *stretch);
    }
  }
  glimpses_.clear();
  out_of_sight_.clear();
}

Waiting Sampler::finish(Instant ended) {
  for (auto& [thread, followed] : threads_) {
    const std::optional<Glimpse> last = glimpse_of(thread);
    share_.add(thread, followed.parent,
               last ? followed.wait.finish(*last) : followed.wait.remainder());
  }
  return share_.finish(ended);
}

}  // namespace weft::doctor
