#include "server/service/buffer_quota.h"

#include "common/metrics/incidents.h"
#include "common/metrics/sheet.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

constexpr Duration stall_time = 5s;

// For each this many buffers that a flow holds, it leaves one free.
constexpr size_t held_per_spare = 7;

}  // namespace

BufferQuota::Loan::Loan(BufferQuota& quota, NodeId peer, Flow flow, ServerTime* time)
    : quota_(quota), peer_(peer), flow_(flow), time_(time) {
  ++quota_.accounts_[{peer_, flow_}].loans;
  ++quota_.flows_[flow_].loans;
}

BufferQuota::Loan::~Loan() {
  end_transfer();
  leave_flow();
  if (--quota_.flows_.at(flow_).loans == 0) quota_.flows_.erase(flow_);
  Account& account = quota_.accounts_.at({peer_, flow_});
  if (counted_) --account.held;
  account.turn.wake_one();
  if (--account.loans == 0) quota_.accounts_.erase({peer_, flow_});
}

void BufferQuota::Loan::leave_flow() {
  if (!std::exchange(in_flow_, false)) return;
  FlowAccount& flow = quota_.flows_.at(flow_);
  --flow.held;
  flow.turn.wake_one();
}

size_t BufferQuota::room_for(const FlowAccount& flow) const {
  const size_t spare = (flow.held + held_per_spare - 1) / held_per_spare;
  return pool_.available() - std::min(spare, pool_.available());
}

Task<Result<const Buffer*>> BufferQuota::Loan::take() {
  const Instant since = now();
  Account& account = quota_.accounts_.at({peer_, flow_});
  FlowAccount& flow = quota_.flows_.at(flow_);
  const auto has_share = [&] {
    return account.stalled == 0 && (account.held == 0 || account.held < quota_.room_for(flow));
  };
  if (!has_share() || !account.turn.empty()) {
    const Instant deadline = since + quota_.patience_;
    do {
      if (!co_await account.turn.wait_until(deadline)) {
        co_return fail(EIO, "the earlier transfers with {} have stalled", name_of(peer_));
      }
    } while (!has_share());
  }
  ++account.held;
  counted_ = true;

  // Whoever waits here is woken by a loan of the flow, each of which ends or is written off.
  const auto has_room = [&] { return flow.held == 0 || quota_.room_for(flow) > 0; };
  if (!has_room() || !flow.turn.empty()) {
    do {
      co_await flow.turn.wait();
    } while (!has_room());
  }
  ++flow.held;
  in_flow_ = true;
  WEFT_CO_ASSIGN(buffer_, co_await quota_.pool_.acquire());
  if (has_room()) flow.turn.wake_one();
  if (has_share()) account.turn.wake_one();
  if (time_ != nullptr) time_->queued += now() - since;
  co_return buffer_.get();
}

Task<Status> BufferQuota::Loan::transfer(Task<Status> moving) {
  moving_since_ = now();
  moving_ = quota_.moving_.insert(quota_.moving_.end(), this);
  if (!quota_.watching_) spawn(quota_.watch_transfers());
  const Status status = co_await moving;
  if (time_ != nullptr) time_->moving += now() - moving_since_;
  end_transfer();
  co_return status;
}

void BufferQuota::Loan::end_transfer() {
  if (const auto place = std::exchange(moving_, std::nullopt)) quota_.moving_.erase(*place);
  if (std::exchange(stalled_, false)) {
    --quota_.accounts_.at({peer_, flow_}).stalled;
    --quota_.stalled_;
  }
}

void BufferQuota::write_figures(metrics::Sheet& sheet, const char* name) const {
  size_t loans = 0;
  for (const auto& [borrower, account] : accounts_) loans += account.loans;
  const size_t taken = pool_.size() - pool_.available();
  const metrics::Labels pool{{"pool", name}};
  sheet.add(metrics::buffer_limit, pool_.size() * Buffer::capacity, pool);
  sheet.add(metrics::buffer_used, taken * Buffer::capacity, pool);
  sheet.add(metrics::buffer_waiters, loans - std::min(loans, taken), pool);
}

Task<> BufferQuota::watch_transfers() {
  watching_ = true;
  while (!moving_.empty()) {
    Loan& oldest = *moving_.front();
    if (const Instant due = oldest.moving_since_ + stall_time; now() < due) {
      co_await sleep_until(due);
      continue;
    }
    oldest.end_transfer();
    oldest.stalled_ = true;
    oldest.leave_flow();
    if (accounts_.at({oldest.peer_, oldest.flow_}).stalled++ == 0) {
      metrics::count(metrics::Incident::transfer_stalled);
      log::warning("the transfers with {} have stalled", name_of(oldest.peer_));
    }
    pool_.write_off(++stalled_);
  }
  watching_ = false;
}

}  // namespace weft
