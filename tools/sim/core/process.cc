#include "tools/sim/core/process.h"

#include "common/rpc/outbound.h"

namespace weft {
namespace {

constexpr WallTime wall_epoch{std::chrono::seconds(1'700'000'000)};

thread_local Process* current_process = nullptr;

}  // namespace

class VirtualClock final : public Clock {
 public:
  VirtualClock(Timeline& timeline, double drift)
      : timeline_(timeline), random_(timeline.random().next()), drift_(drift) {}

  // When, by the timeline, this clock will have reached that time.
  [[nodiscard]] Instant when(Instant own) const {
    if (drift_ == 0 || own == Instant::max()) return own;
    return started_ + Duration(static_cast<int64_t>((own - started_).count() / (1 + drift_)) + 2);
  }

  Instant now() override {
    return timeline_.now() +
           Duration(static_cast<int64_t>((timeline_.now() - started_).count() * drift_));
  }
  WallTime wall_time() override { return wall_epoch + now().time_since_epoch(); }
  uint64_t random() override { return random_.next(); }

 private:
  Timeline& timeline_;
  SeededRandom random_;
  Instant started_ = timeline_.now();
  double drift_;
};

Process::Scope::Scope(Process& process)
    : process_(process),
      previous_(std::exchange(current_process, &process)),
      reactor_scope_(process.reactor_) {
  ++process_.depth_;
}

Process::Scope::~Scope() {
  if (process_.depth_ == 1 && !process_.alive_) process_.tear_down();
  --process_.depth_;
  current_process = previous_;
}

Process::Process(Timeline& timeline, std::unique_ptr<Port> port, double drift)
    : timeline_(timeline),
      name_(port->address()),
      clock_(std::make_unique<VirtualClock>(timeline, drift)),
      reactor_(*clock_),
      port_(std::move(port)) {
  timeline_.note(name_ + " starts");
}

Process::~Process() { crash(); }

Process* Process::current() { return current_process; }

LocalNode Process::node(std::string cluster, NodeId id) {
  return {.cluster = std::move(cluster), .id = id, .incarnation = clock_->random()};
}

void Process::spawn(Task<> task) {
  const Scope scope(*this);
  if (alive_) reactor_.spawn(std::move(task));
}

Instant Process::ready_at() const {
  if (paused_ || !alive_) return Instant::max();
  if (reactor_.has_ready() || port_->has_arrivals()) return timeline_.now();
  return clock_->when(reactor_.next_timer().value_or(Instant::max()));
}

void Process::take_turn() {
  const Scope scope(*this);
  port_->poll();
  if (alive_) reactor_.run_ready();
}

void Process::pause() {
  timeline_.note(name_ + " is paused");
  paused_ = true;
}

void Process::resume() {
  timeline_.note(name_ + " is resumed");
  paused_ = false;
}

void Process::crash() {
  if (!alive_) return;
  const Scope scope(*this);  // The outermost one tears the process down.
  alive_ = false;
  timeline_.note(name_ + " crashes");
  port_->detach();
}

void Process::tear_down() {
  reactor_.destroy_tasks();
  while (!objects_.empty()) objects_.pop_back();
}

}  // namespace weft
