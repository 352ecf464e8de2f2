#pragma once

#include <deque>

#include "tools/doctor/thread_wait.h"

namespace weft::doctor {

// One share for a job of many threads. It is the mean over the watch's seconds, and in each:
//
// - A thread holds the job up only while its parent is not computing. So a loader's workers, or a
//   checkpoint in the background, cost nothing as long as the trainer has work.
// - Threads that follow one another count as one.
// - The threads' shares are averaged, each weighted by itself. Equal ranks give their mean, idle
//   threads do not thin it out, and one rank that writes for all gives its own.
class WaitShare {
 public:
  explicit WaitShare(Instant began) : open_from_(began), began_(began) {}

  // The parent is 0 if the thread has none in the job.
  void add(uint32_t thread, uint32_t parent, const Stretch& stretch);

  Waiting finish(Instant ended);

 private:
  struct Part {
    uint32_t parent = 0;
    Instant from = Instant::max();
    Instant to = Instant::min();
    Duration waited{};
    Duration computing{};
  };
  using Slice = std::map<uint32_t, Part>;

  Slice& slice_at(Instant time);
  void fold_first(Duration length);

  std::deque<Slice> open_;
  Instant open_from_;
  Instant began_;
  Waiting sums_;
  double held_seconds_ = 0;
  double thread_seconds_ = 0;
};

}  // namespace weft::doctor
