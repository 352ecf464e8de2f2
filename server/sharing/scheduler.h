#pragma once

#include <array>

#include "common/config/settings.h"
#include "common/metrics/sheet.h"
#include "common/runtime/sync.h"
#include "server/sharing/fair_queue.h"
#include "server/sharing/flow.h"
#include "server/sharing/job_ledger.h"

namespace weft {

// Lets requests through to one target's drive in the order of a FairQueue. A drive takes no orders,
// so while flows compete it is handed only a window at a time, and the rest waits here. A flow that
// has the target to itself is not queued at all. Destroy the reactor's tasks before it.
//
// A throttle stands for a slow drive, which is paid in slices of half a millisecond. A read thus
// gets between the parts of a long write.
class Scheduler : Pinned {
 public:
  enum class Work : uint8_t {
    read,
    hasty_read,  // Its reader soon gives up, and turns to another copy.
    write,
    copy,    // A follower's write.
    upkeep,  // A primary's read to heal or to scrub.
  };

  // One request's place in the queue, and then in the window. Make it when the request arrives,
  // since the caller's deadline runs from then.
  class Ticket : FairQueue::Request {
   public:
    // Without a scheduler it never waits.
    Ticket(Scheduler* scheduler, Requester requester, Work work)
        : scheduler_(scheduler), requester_(requester), work_(work) {}
    ~Ticket() { end(); }

    [[nodiscard]] Flow flow() const;

    // Once. Wait for it with the bytes at hand, and with no lock held. Gives how long it was
    // queued, which leaves out what a throttled drive took over these very bytes.
    Task<Duration> granted(uint64_t bytes);

    // The drive has done. Call it before waiting for a peer.
    void end();

   private:
    friend class Scheduler;

    enum class State : uint8_t { outside, queued, in_window };

    [[nodiscard]] bool is_writing() const { return work_ == Work::write || work_ == Work::copy; }
    [[nodiscard]] FairQueue::Kind true_kind() const;

    Scheduler* scheduler_;
    Requester requester_;
    Work work_;
    State state_ = State::outside;
    uint64_t bytes_ = 0;
    Instant arrived_at_ = now();
    Instant ready_at_;  // When a throttled drive has got through it.
    WaitQueue let_through_;
  };

  Scheduler(const Settings& settings, JobLedger& ledger);

  void adopt(const pb::Sharing& sharing);
  void write_figures(metrics::Sheet& sheet, const metrics::Labels& target) const;

 private:
  bool must_queue(const Ticket& ticket, Instant time);
  void enqueue(Ticket& ticket, Instant time);
  void dequeue(Ticket& ticket, Instant time);
  void account(const Ticket& ticket, Instant since, Instant time);
  Task<> keep_serving();
  Instant serve(Instant time);
  [[nodiscard]] Duration time_for(uint64_t bytes) const;

  JobLedger& ledger_;
  uint64_t window_bytes_;
  uint64_t throttle_;
  Duration patience_;
  bool sharing_ = true;

  FairQueue queue_;
  size_t queued_ = 0;
  Link window_;  // Oldest first.
  uint64_t in_window_bytes_ = 0;
  Instant busy_until_;  // Of a throttled drive.
  std::optional<Flow> last_flow_;
  Instant contended_until_;
  bool serving_ = false;
  WaitQueue changed_;
  std::array<Duration, 4> waited_{};  // By kind.
};

}  // namespace weft
