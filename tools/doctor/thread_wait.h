#pragma once

#include "tools/doctor/evidence.h"

namespace weft::doctor {

// A thread at one moment, as the kernel has it. The counts are since its start.
struct Glimpse {
  enum class State : uint8_t {
    active,     // It runs, could run, or sleeps and does not show where.
    in_mount,   // It sleeps until a FUSE request is answered.
    in_io,      // It sleeps on a page, a directory's lock or its asynchronous requests.
    elsewhere,  // It sleeps on a timer, a pipe, a futex or the like.
  };

  Instant at;
  State state = State::active;
  Duration cpu{};
  Duration ready{};    // Waiting for a core. It is added only once the thread has got one.
  uint64_t turns = 0;  // On a core.
  uint64_t user_ticks = 0;
  uint64_t system_ticks = 0;
  uint64_t read_calls = 0;
  uint64_t read_bytes = 0;
};

// A piece of one thread's life. Where `waited` rests on samples it can be negative, and only sums
// over many stretches are right.
struct Stretch {
  Instant from;
  Instant to;
  Duration waited{};
  Duration computing{};  // On a core or waiting for one, for work of its own.

  // Parts of `waited`, as in Waiting.
  Duration starved{};
  Duration unanswered{};
  Load cached_reads;
};

// How long one thread waits on storage, as it would find by timing its own calls. The trace has
// only the time in the mount, which for a small request on a busy node is the lesser part. So this
// starts from the scheduler's accounts, and uses the trace to tell what the thread was about.
class ThreadWait {
 public:
  explicit ThreadWait(const Glimpse& first) : since_(first.at), start_(first), last_(first) {}

  [[nodiscard]] Instant since() const { return since_; }

  // One of the thread's operations. Give those that ended before a glimpse ahead of it.
  void note(const trace::Record& record, Instant ended);

  // Gives nothing until it is clear what the thread has been waiting for.
  std::optional<Stretch> see(const Glimpse& glimpse);

  // The rest, when the watch ends.
  Stretch finish(const Glimpse& glimpse);

  // The rest, by the trace alone, when the thread has gone.
  [[nodiscard]] Stretch remainder() const;

 private:
  void advance(const Glimpse& glimpse);
  Stretch close();
  Duration cpu_in_calls(Stretch& stretch);

  Instant since_;
  Glimpse start_;  // Of the open stretch, as are the next five.
  Glimpse last_;
  Duration elsewhere_{};
  Load operations_;
  Load reads_;
  Instant last_ended_;

  bool follows_operations_ = false;  // The last stretch had some.
  uint64_t open_files_ = 0;
  uint64_t user_ticks_ = 1;  // These two are of stretches with I/O.
  uint64_t system_ticks_ = 1;
};

}  // namespace weft::doctor
