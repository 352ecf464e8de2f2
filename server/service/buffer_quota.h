#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "common/cluster/ids.h"
#include "common/fabric/buffer_pool.h"
#include "common/metrics/source.h"
#include "common/rpc/call_report.h"
#include "server/sharing/flow.h"

namespace weft {

// Shares the transfer buffers among peers. A transfer cannot be cancelled, so a frozen peer keeps
// what it holds; each may therefore take only about half of what the others have left. A transfer
// that stalls is written off: the pool grows in its place, and its peer gets no more until it ends.
//
// Requests keep their buffers while they wait for a drive. So each flow queues apart, and leaves an
// eighth of what it could take to the flows that may have to go ahead of it.
class BufferQuota : Pinned {
  using Borrower = std::pair<NodeId, Flow>;

 public:
  // One peer's hold on one buffer.
  class Loan : weft::Pinned {
   public:
    // Its waits and transfers are added to `time`, unless that is null.
    Loan(BufferQuota& quota, NodeId peer, Flow flow = {}, ServerTime* time = nullptr);
    ~Loan();

    // Waits for the peer's turn, and then for a buffer, which is good while the loan lives.
    Task<Result<const Buffer*>> take();

    // Runs a pull or a push with the buffer.
    Task<Status> transfer(Task<Status> moving);

   private:
    friend class BufferQuota;

    void end_transfer();
    void leave_flow();

    BufferQuota& quota_;
    NodeId peer_;
    Flow flow_;
    ServerTime* time_;
    bool counted_ = false;
    bool in_flow_ = false;
    BufferRef buffer_;
    std::optional<std::list<Loan*>::iterator> moving_;
    Instant moving_since_;
    bool stalled_ = false;
  };

  BufferQuota(Transport& transport, Access access, size_t budget_bytes, Duration patience)
      : pool_(transport, access, budget_bytes), patience_(patience) {}

  void write_figures(metrics::Sheet& sheet, const char* name) const;

 private:
  struct Account {
    size_t loans = 0;
    size_t held = 0;  // The loans that are past the quota.
    size_t stalled = 0;
    WaitQueue turn;
  };

  struct FlowAccount {
    size_t loans = 0;
    size_t held = 0;  // Without those that have stalled.
    WaitQueue turn;
  };

  [[nodiscard]] size_t room_for(const FlowAccount& flow) const;
  Task<> watch_transfers();

  BufferPool pool_;
  Duration patience_;
  std::map<Borrower, Account> accounts_;
  std::map<Flow, FlowAccount> flows_;
  std::list<Loan*> moving_;  // In a transfer that has not stalled, oldest first.
  size_t stalled_ = 0;
  bool watching_ = false;
};

}  // namespace weft
