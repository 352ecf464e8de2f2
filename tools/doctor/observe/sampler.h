#pragma once

#include <set>

#include "tools/doctor/observe/members.h"
#include "tools/doctor/wait_share.h"

namespace weft::doctor {

// Follows the job's threads that use a mount, and their parents, through /proc. A round is look(),
// then note() for the records that have come, then settle().
class Sampler {
 public:
  Sampler(Members& members, Instant began) : members_(members), began_(began), share_(began) {}

  void follow(pid_t thread);

  void look();
  void note(const trace::Record& record, Instant ended);
  void settle();

  // Of a record whose thread cannot be followed.
  void note_by_trace(const trace::Record& record, Instant ended);

  Waiting finish(Instant ended);

  // The time of the operations that only the trace has told of.
  [[nodiscard]] Duration by_trace_alone() const { return by_trace_alone_; }

 private:
  struct Followed {
    pid_t parent = 0;
    ThreadWait wait;
  };

  Members& members_;
  Instant began_;
  WaitShare share_;
  std::map<pid_t, Followed> threads_;
  pid_t last_seen_ = 0;
  std::vector<std::pair<pid_t, std::optional<Glimpse>>> glimpses_;  // Of this round.
  std::set<pid_t> out_of_sight_;                                    // In this round.
  Duration by_trace_alone_{};
};

}  // namespace weft::doctor
