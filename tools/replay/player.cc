#include "tools/replay/player.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "tools/replay/order.h"

namespace weft::replay {
namespace {

// How many steps are read ahead. A trace is in the order of its operations' ends, so a long one
// can begin in time only if it ends within the window.
constexpr size_t window = 65536;
constexpr size_t batch = 1024;

using Lock = std::unique_lock<std::mutex>;
using Pulse = std::function<Status(uint64_t)>;

// The caller's thread reads steps and hands them to the lanes, each of which has a thread.
class Player : Pinned {
 public:
  Player(Script& script, const Stage& stage, const Manner& manner)
      : script_(script),
        speed_(script.plan().first_time ? manner.speed : std::nullopt),
        order_(manner.most_threads),
        performer_(stage, script.slots(), manner.direct),
        lanes_(manner.most_threads) {
    if (speed_) results_.lag.emplace();
  }

  ~Player() {
    performer_.stop();
    Lock lock(mutex_);
    stopped_ = true;
    wake_lanes();
    lock.unlock();
    for (Lane& lane : lanes_) {
      if (lane.thread.joinable()) lane.thread.join();
    }
  }

  Result<Results> run(const Pulse& pulse) {
    for (bool more = true; more;) {
      WEFT_ASSIGN(more, feed());
      WEFT_TRY(wait_for_room(more ? window - batch : 0, pulse));
    }
    const Lock lock(mutex_);
    return results_;
  }

 private:
  struct Cue {
    Step step;
    Order::Placed placed;
  };

  struct Lane {
    std::thread thread;
    std::deque<Cue> cues;
    uint64_t played = 0;
    std::condition_variable woken;     // For its own thread.
    std::condition_variable advanced;  // For the others.
  };

  // Hands out a batch, and says whether there may be more.
  Result<bool> feed() {
    std::vector<Cue> cues;
    cues.reserve(batch);
    while (cues.size() < batch) {
      WEFT_ASSIGN(std::optional<Step> step, script_.next());
      if (!step) break;
      Order::Placed placed = order_.place(*step);
      WEFT_TRY(start_lane(placed.turn.lane));
      cues.push_back({*std::move(step), std::move(placed)});
    }
    if (order_.remembered() > forget_at_) forget();

    const Lock lock(mutex_);
    waiting_ += cues.size();
    for (Cue& cue : cues) {
      Lane& lane = lanes_[cue.placed.turn.lane];
      if (start_ && lane.cues.empty()) lane.woken.notify_one();
      lane.cues.push_back(std::move(cue));
    }
    return cues.size() == batch;
  }

  Status start_lane(size_t index) {
    Lane& lane = lanes_[index];
    if (lane.thread.joinable()) return {};
    try {
      lane.thread = std::thread([this, &lane] { work(lane); });
    } catch (const std::system_error& error) {
      return fail(EAGAIN, "cannot start thread {}: {}; lower --threads", index + 1, error.what());
    }
    ++results_.threads;
    return {};
  }

  void forget() {
    std::vector<uint64_t> played(lanes_.size());
    Lock lock(mutex_);
    std::ranges::transform(lanes_, played.begin(), &Lane::played);
    lock.unlock();
    order_.forget(played);
    forget_at_ = order_.remembered() + window;
  }

  // The clock starts at the first wait, when the window is full.
  Status wait_for_room(size_t most_waiting, const Pulse& pulse) {
    for (bool roomy = false; !roomy;) {
      Lock lock(mutex_);
      if (!start_ && waiting_ > most_waiting) {
        start_ = bench::now();
        wake_lanes();
      }
      wake_feeder_at_ = most_waiting;
      roomy = room_.wait_for(lock, 100ms, [&] { return waiting_ <= most_waiting; });
      const uint64_t operations = results_.operations;
      lock.unlock();
      WEFT_TRY(pulse(operations));
    }
    return {};
  }

  void wake_lanes() {
    for (Lane& lane : lanes_) {
      lane.woken.notify_one();
      lane.advanced.notify_all();
    }
  }

  void work(Lane& lane) {
    const auto transfer = std::make_unique_for_overwrite<bench::Transfer>();
    Lock lock(mutex_);
    while (true) {
      lane.woken.wait(lock, [&] { return stopped_ || (start_ && !lane.cues.empty()); });
      if (stopped_) return;
      const Cue& cue = lane.cues.front();  // Adding to a deque moves nothing.
      for (const Turn earlier : cue.placed.after) {
        Lane& other = lanes_[earlier.lane];
        other.advanced.wait(lock, [&] { return stopped_ || other.played >= earlier.number; });
      }
      if (const std::optional<Instant> due = due_time(cue.step)) {
        if (bench::now() < *due) lane.woken.wait_until(lock, *due, [&] { return stopped_; });
        if (!cue.step.added) results_.lag->add(bench::now() - *due);
      }
      if (stopped_) return;

      lock.unlock();
      const Outcome outcome = performer_.perform(cue.step, *transfer);
      lock.lock();

      results_.count(cue.step, outcome);
      results_.elapsed = bench::now() - *start_;
      lane.cues.pop_front();
      ++lane.played;
      lane.advanced.notify_all();
      if (--waiting_ == wake_feeder_at_) room_.notify_one();
    }
  }

  [[nodiscard]] std::optional<Instant> due_time(const Step& step) const {
    if (!speed_ || !step.time) return std::nullopt;
    constexpr double longest_ns = 1e18;  // Keeps the sum in range.
    const double ns = (*step.time - *script_.plan().first_time).count() / *speed_;
    return *start_ + Duration(static_cast<int64_t>(std::min(ns, longest_ns)));
  }

  Script& script_;
  const std::optional<double> speed_;
  Order order_;
  size_t forget_at_ = window;
  Performer performer_;

  std::mutex mutex_;  // For all that follows.
  std::vector<Lane> lanes_;
  std::condition_variable room_;
  size_t waiting_ = 0;
  size_t wake_feeder_at_ = 0;
  std::optional<Instant> start_;
  bool stopped_ = false;
  Results results_;
};

}  // namespace

Result<Results> play(Script& script, const Stage& stage, const Manner& manner, const Pulse& pulse) {
  return Player(script, stage, manner).run(pulse);
}

}  // namespace weft::replay
