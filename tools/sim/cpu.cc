#include "tools/sim/cpu.h"

namespace weft::sim {
namespace {

// Both are about Linux's.
constexpr Duration quota_period = 100ms;
constexpr Duration time_slice = 3ms;

// Time must pass even for a coroutine that spins at no cost.
constexpr Duration shortest_turn = 100ns;

}  // namespace

void Cores::take(std::function<void()> taken) {
  if (free_ == 0) return waiting_.push_back(std::move(taken));
  --free_;
  timeline_.at(timeline_.now(), std::move(taken));
}

void Cores::give_back() {
  ++free_;
  if (waiting_.empty()) return;
  take(std::move(waiting_.front()));
  waiting_.pop_front();
}

// The periods of two cgroups do not begin together.
void Cpu::limit_to(uint32_t percent) {
  const Duration share = quota_period * percent / 100;
  quota_ = {.each_period = share,
            .left = share,
            .renewed_at = timeline_.now() - timeline_.random().between(0ns, quota_period)};
}

void Cpu::post(Duration cost, Work work) {
  inbox_.push_back({.cost = cost, .work = std::move(work)});
  wake();
}

void Cpu::do_next_work() {
  if (inbox_.empty()) return;
  const Posted posted = std::move(inbox_.front());
  inbox_.pop_front();
  charge(posted.cost);
  posted.work();
}

Waiter Cpu::spend(Duration cost) {
  charge(cost);
  return sleep_for(shortest_turn);
}

void Cpu::wake() {
  if (awake_ || !process_->alive()) return;
  awake_ = true;
  charge(wake_time_);
  seek_core();
}

void Cpu::sleep() {
  awake_ = false;
  const Instant due = process_->ready_at();
  if (due >= alarm_) return;
  alarm_ = due;
  timeline_.at(due, [this, due] {
    if (due != alarm_) return;
    alarm_ = Instant::max();
    if (awake_) return;
    if (process_->ready_at() <= due) return wake();
    sleep();  // That timer was cancelled.
  });
}

bool Cpu::has_quota() {
  if (!quota_) return true;
  const int64_t periods = (timeline_.now() - quota_->renewed_at) / quota_period;
  quota_->renewed_at += periods * quota_period;
  quota_->left = std::min(quota_->left + (periods * quota_->each_period), quota_->each_period);
  return quota_->left > 0ns;
}

void Cpu::seek_core() {
  if (!has_quota()) return timeline_.at(quota_->renewed_at + quota_period, [this] { seek_core(); });
  cores_.take([this] {
    slice_end_ = timeline_.now() + time_slice;
    take_turn();
  });
}

void Cpu::take_turn() {
  process_->take_turn();
  const Duration time =
      std::max(std::chrono::round<Duration>(std::exchange(cost_, 0ns) * slowness_), shortest_turn);
  if (quota_) quota_->left -= time;
  timeline_.at(timeline_.now() + time, [this] { end_turn(); });
}

void Cpu::end_turn() {
  for (const Work& effect : std::exchange(effects_, {})) effect();
  const bool has_more = process_->ready_at() <= timeline_.now();
  if (has_more && timeline_.now() < slice_end_ && has_quota()) return take_turn();
  cores_.give_back();
  if (has_more) return seek_core();
  sleep();
}

}  // namespace weft::sim
