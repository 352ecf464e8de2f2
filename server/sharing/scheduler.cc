#include "server/sharing/scheduler.h"

#include <algorithm>

namespace weft {
namespace {

using Kind = FairQueue::Kind;

constexpr std::array kind_names{"read", "write", "copy", "background"};

// A target counts as contended for this long after it has turned from one flow to another.
constexpr Duration contention_time = 1s;

// A request that takes longer waits for something else than the drive, such as a lock or an epoch.
// It then loses its place in the window, so nothing can deadlock on that.
constexpr Duration longest_in_window = 100ms;

// For requests that hold up a new epoch, or whose caller gives up after two seconds or more.
constexpr Duration brief_patience = 1s;

constexpr uint64_t least_slice = 16 * kib;
constexpr uint64_t slices_per_second = 2000;

// A throttled drive makes up for timers that were up to this late.
constexpr Duration longest_catch_up = 20ms;

}  // namespace

Flow Scheduler::Ticket::flow() const {
  if (scheduler_ == nullptr || !scheduler_->sharing_) return {};
  return {.job = requester_.account(), .writing = is_writing()};
}

Kind Scheduler::Ticket::true_kind() const {
  if (requester_.is_background()) return Kind::background;
  if (!is_writing()) return Kind::read;
  return work_ == Work::copy ? Kind::copy : Kind::write;
}

Task<Duration> Scheduler::Ticket::granted(uint64_t bytes) {
  if (scheduler_ == nullptr) co_return 0ns;
  bytes_ = bytes;
  const Instant since = now();
  if (!scheduler_->must_queue(*this, since)) {
    scheduler_->account(*this, since, since);
    co_return 0ns;
  }

  scheduler_->enqueue(*this, since);
  while (state_ == State::queued) co_await let_through_.wait();
  if (now() < ready_at_) co_await sleep_until(ready_at_);
  const Instant time = now();
  scheduler_->account(*this, since, time);
  co_return std::max(time - since - scheduler_->time_for(bytes), 0ns);
}

void Scheduler::Ticket::end() {
  if (state_ == State::outside) return;
  if (state_ == State::queued) {
    scheduler_->dequeue(*this, arrived_at_);
  } else {
    scheduler_->in_window_bytes_ -= bytes_;
  }
  state_ = State::outside;
  unlink();
  scheduler_->changed_.wake_all();
}

Scheduler::Scheduler(const Settings& settings, JobLedger& ledger)
    : ledger_(ledger),
      window_bytes_(settings.storage_window),
      throttle_(settings.storage_throttle),
      patience_(settings.deadline / 4) {}

void Scheduler::adopt(const pb::Sharing& sharing) {
  sharing_ = !sharing.off();
  queue_.set_terms(sharing);
  changed_.wake_all();
}

bool Scheduler::must_queue(const Ticket& ticket, Instant time) {
  const Flow flow = ticket.flow();
  if (std::exchange(last_flow_, flow).value_or(flow) != flow) {
    contended_until_ = time + contention_time;
  }
  return throttle_ != 0 || queued_ > 0 || time < contended_until_ || queue_.is_capped(flow.job);
}

// Without sharing, all requests look alike, and so keep their order.
void Scheduler::enqueue(Ticket& ticket, Instant time) {
  ticket.job = ticket.flow().job;
  ticket.kind = sharing_ ? ticket.true_kind() : Kind::write;
  ticket.left = ticket.bytes_;
  const bool brief = ticket.work_ == Work::copy || ticket.work_ == Work::upkeep ||
                     (ticket.work_ == Work::hasty_read && queue_.is_capped(ticket.job));
  ticket.due = ticket.arrived_at_ + (brief ? std::min(brief_patience, patience_) : patience_);
  ticket.ready_at_ = time + time_for(ticket.bytes_);
  ticket.state_ = Ticket::State::queued;
  queue_.add(ticket);
  ++ledger_.of(ticket.requester_.account(), time).waiting;

  if (queued_++ == 0) busy_until_ = std::max(busy_until_, time);
  changed_.wake_all();
  if (!serving_) spawn(keep_serving());
}

void Scheduler::dequeue(Ticket& ticket, Instant time) {
  --queued_;
  // The ledger may have forgotten the job meanwhile.
  uint64_t& waiting = ledger_.of(ticket.requester_.account(), time).waiting;
  if (waiting > 0) --waiting;
}

void Scheduler::account(const Ticket& ticket, Instant since, Instant time) {
  waited_.at(raw(ticket.true_kind())) += time - since;
  JobLedger::Use& use = ledger_.of(ticket.requester_.account(), time);
  ++use.requests;
  use.waited += time - since;
  if (!ticket.is_writing()) use.read_bytes += ticket.bytes_;
  if (ticket.work_ == Work::write) use.written_bytes += ticket.bytes_;
}

Task<> Scheduler::keep_serving() {
  serving_ = true;
  for (Instant again = serve(now()); queued_ > 0; again = serve(now())) {
    co_await changed_.wait_until(again);
  }
  serving_ = false;
}

// Lets through all that may go. If any are left, it gives when to look again.
Instant Scheduler::serve(Instant time) {
  const uint64_t most =
      throttle_ == 0 ? UINT64_MAX : std::max(throttle_ / slices_per_second, least_slice);
  while (queued_ > 0) {
    if (time < busy_until_) return busy_until_;
    if (sharing_ && in_window_bytes_ >= window_bytes_) {
      auto& oldest = static_cast<Ticket&>(window_.front());
      const Instant limit = oldest.ready_at_ + longest_in_window;
      if (time < limit) return limit;
      oldest.end();
      continue;
    }

    const FairQueue::Slice slice = queue_.next(time, most);
    if (slice.request == nullptr) return queue_.next_chance();
    busy_until_ = std::max(busy_until_, time - longest_catch_up) + time_for(slice.bytes);
    if (slice.request->left > 0) continue;

    auto& ticket = static_cast<Ticket&>(*slice.request);
    dequeue(ticket, time);
    ticket.state_ = Ticket::State::in_window;
    ticket.ready_at_ = std::max({ticket.ready_at_, busy_until_, time});
    window_.push_back(ticket);
    in_window_bytes_ += ticket.bytes_;
    ticket.let_through_.wake_all();
  }
  return time;
}

Duration Scheduler::time_for(uint64_t bytes) const {
  return throttle_ == 0 ? 0ns : Duration(Duration(1s).count() * bytes / throttle_);
}

void Scheduler::write_figures(metrics::Sheet& sheet, const metrics::Labels& target) const {
  sheet.add(metrics::target_waiting, queued_, target);
  for (size_t kind = 0; kind < waited_.size(); ++kind) {
    metrics::Labels labels = target;
    labels.emplace_back("kind", kind_names.at(kind));
    sheet.add(metrics::target_waited, in_seconds(waited_.at(kind)), std::move(labels));
  }
}

}  // namespace weft
