#include "tools/sim/shared_link.h"

#include <cmath>

namespace weft::sim {

void SharedLink::pass(uint64_t bytes, std::function<void()> passed) {
  if (bytes_per_ns_ == 0) return timeline_.at(timeline_.now(), std::move(passed));
  catch_up();
  users_.emplace(served_bytes_ + bytes, std::move(passed));
  await_first();
}

void SharedLink::catch_up() {
  const Duration elapsed = timeline_.now() - std::exchange(served_to_, timeline_.now());
  served_bytes_ =
      users_.empty() ? 0 : served_bytes_ + (elapsed.count() * bytes_per_ns_ / users_.size());
}

void SharedLink::await_first() {
  const double left = std::max(users_.begin()->first - served_bytes_, 0.0);
  const Duration time(std::llround(left * users_.size() / bytes_per_ns_));
  timeline_.at(timeline_.now() + time, [this, alarm = ++alarms_] {
    if (alarm != alarms_) return;
    catch_up();
    const auto first = users_.extract(users_.begin());
    if (!users_.empty()) await_first();
    first.mapped()();
  });
}

}  // namespace weft::sim
