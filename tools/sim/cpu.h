#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "tools/sim/core/process.h"

namespace weft::sim {

// Cores that processes take in the order in which they ask.
class Cores : Pinned {
 public:
  // With 0 there is one for everybody.
  Cores(Timeline& timeline, uint32_t count)
      : timeline_(timeline), free_(count == 0 ? UINT32_MAX : count) {}

  void take(std::function<void()> taken);
  void give_back();

 private:
  Timeline& timeline_;
  uint32_t free_;
  std::deque<std::function<void()>> waiting_;
};

// One process's use of a core. A turn's code runs at once, and then the process is busy for what
// the turn cost, and only after that does the rest of the world see what it did. Turns are events
// on the timeline, so an idle process costs the simulator nothing.
class Cpu : Pinned {
 public:
  using Work = std::function<void()>;

  // Everything takes `slowness` times as long.
  Cpu(Timeline& timeline, Cores& cores, Duration wake_time, double slowness)
      : timeline_(timeline), cores_(cores), wake_time_(wake_time), slowness_(slowness) {}

  void run(Process& process) { process_ = &process; }

  // From now on it may run for this much of each period, as in a cgroup.
  void limit_to(uint32_t percent);

  // The work runs as the process, in a turn of its own that costs that much.
  void post(Duration cost, Work work);
  [[nodiscard]] bool has_work() const { return !inbox_.empty(); }
  void do_next_work();

  // During a turn: adds to its cost, and puts something off until it is paid.
  void charge(Duration cost) { cost_ += cost; }
  void after_turn(Work effect) { effects_.push_back(std::move(effect)); }

  // For a coroutine of the process: keeps the core for that long.
  Waiter spend(Duration cost);

 private:
  struct Posted {
    Duration cost;
    Work work;
  };
  struct Quota {
    Duration each_period;
    Duration left;  // What a turn overdraws comes off the next period.
    Instant renewed_at;
  };

  void wake();
  void sleep();
  void seek_core();
  void take_turn();
  void end_turn();
  bool has_quota();

  Timeline& timeline_;
  Cores& cores_;
  Duration wake_time_;
  double slowness_;
  Process* process_ = nullptr;
  std::deque<Posted> inbox_;
  std::vector<Work> effects_;
  Duration cost_{};
  std::optional<Quota> quota_;
  bool awake_ = false;
  Instant slice_end_;
  Instant alarm_ = Instant::max();
};

}  // namespace weft::sim
