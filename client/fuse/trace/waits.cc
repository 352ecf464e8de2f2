#include "client/fuse/trace/waits.h"

#include <algorithm>

namespace weft::fuse {

// A server's word is cut to the round trip, since it is rounded, and may be any number.
WaitSplit split_of(const CallReport& call) {
  const Duration trip = call.ended - call.sent;
  const Duration served = std::min(call.served, trip);
  const Duration queued = std::min(call.queued, trip - served);
  WaitSplit split{.network = trip - served - queued, .server = call.server, .target = call.target};
  if (role_of(call.server) == Role::storage) {
    split.queue = queued;
    split.disk = served;
  } else {
    split.metadata = queued + served;
  }
  return split;
}

void Waits::add(const CallReport& call) {
  // Reports from other reactors come a little late.
  if (call.ended <= (last_ ? last_->to : began_) || call.ended <= call.began) return;

  if (call.began <= began_) {
    *this = Waits(began_);
  } else if (last_ && call.began > last_->from) {
    last_->to = std::min(last_->to, call.began);
    settled_ = with(*last_);
    settled_until_ = last_->to;
    longest_ = std::max(longest_, last_->to - last_->from);
  }
  last_ = {.from = std::max(call.began, settled_until_),
           .to = call.ended,
           .call_took = call.ended - call.began,
           .call = split_of(call)};
}

WaitSplit Waits::split() const { return last_ ? with(*last_) : WaitSplit(); }

WaitSplit Waits::with(const Stretch& stretch) const {
  const Duration length = stretch.to - stretch.from;
  const double share = in_seconds(length) / in_seconds(stretch.call_took);
  const auto part = [share](Duration whole) {
    return std::chrono::duration_cast<Duration>(whole * share);
  };
  const WaitSplit& longest = length > longest_ ? stretch.call : settled_;
  return {.network = settled_.network + part(stretch.call.network),
          .queue = settled_.queue + part(stretch.call.queue),
          .disk = settled_.disk + part(stretch.call.disk),
          .metadata = settled_.metadata + part(stretch.call.metadata),
          .server = longest.server,
          .target = longest.target};
}

}  // namespace weft::fuse
