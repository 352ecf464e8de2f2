#include "tools/doctor/wait_share.h"

namespace weft::doctor {
namespace {

constexpr Duration slice_length = 1s;

// A wait is told of when it ends, and a call can take a `deadline`.
constexpr size_t max_open_slices = 128;

// Further threads of one slice count as one.
constexpr size_t max_parts = 2048;

}  // namespace

void WaitShare::add(uint32_t thread, uint32_t parent, const Stretch& stretch) {
  sums_.total += stretch.waited;
  sums_.starved += stretch.starved;
  sums_.unanswered += stretch.unanswered;
  sums_.cached_reads += stretch.cached_reads;

  for (Instant from = std::max(stretch.from, open_from_); from < stretch.to;) {
    const Instant to = std::min(stretch.to, from + slice_length - (from - began_) % slice_length);
    Slice& slice = slice_at(from);
    Part& part = slice[slice.size() < max_parts || slice.contains(thread) ? thread : 0];
    const double portion = in_seconds(to - from) / in_seconds(stretch.to - stretch.from);
    if (parent != 0) part.parent = parent;  // The last records of a thread outlive it.
    part.from = std::min(part.from, from);
    part.to = std::max(part.to, to);
    part.waited += std::chrono::duration_cast<Duration>(stretch.waited * portion);
    part.computing += std::chrono::duration_cast<Duration>(stretch.computing * portion);
    from = to;
  }
}

Waiting WaitShare::finish(Instant ended) {
  while (!open_.empty() && open_from_ < ended) {
    fold_first(std::min(slice_length, ended - open_from_));
  }
  Waiting waiting = sums_;
  waiting.total = std::max(waiting.total, 0ns);
  if (held_seconds_ > 0) {
    waiting.share = std::min(1.0, held_seconds_ / in_seconds(ended - began_));
    waiting.threads = thread_seconds_ / held_seconds_;
  }
  return waiting;
}

WaitShare::Slice& WaitShare::slice_at(Instant time) {
  while (time >= open_from_ + slice_length * open_.size()) {
    open_.emplace_back();
    if (open_.size() > max_open_slices) fold_first(slice_length);
  }
  return open_[(time - open_from_) / slice_length];
}

void WaitShare::fold_first(Duration length) {
  const Slice& slice = open_.front();
  std::vector<Part> parts;
  for (auto [thread, part] : slice) {
    if (part.parent != 0 && slice.contains(part.parent)) {
      const Part& parent = slice.at(part.parent);
      const double idle = 1 - (in_seconds(parent.computing) / in_seconds(parent.to - parent.from));
      part.waited = std::min(part.waited, std::chrono::duration_cast<Duration>(length * idle));
    }
    if (part.waited > 0ns) parts.push_back(part);
  }
  std::ranges::sort(parts, {}, &Part::from);

  std::vector<Part> lanes;
  for (const Part& part : parts) {
    const auto lane =
        std::ranges::find_if(lanes, [&](const Part& earlier) { return earlier.to <= part.from; });
    if (lane == lanes.end()) {
      lanes.push_back(part);
    } else {
      lane->to = part.to;
      lane->waited += part.waited;
    }
  }

  double sum = 0;
  double squares = 0;
  for (const Part& lane : lanes) {
    const double seconds = in_seconds(std::min(lane.waited, length));
    sum += seconds;
    squares += seconds * seconds;
  }
  if (sum > 0) held_seconds_ += squares / sum;
  thread_seconds_ += sum;
  open_.pop_front();
  open_from_ += slice_length;
}

}  // namespace weft::doctor
