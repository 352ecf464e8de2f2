#pragma once

#include <map>

#include "client/core/file/retries.h"
#include "common/cluster/cluster_view.h"
#include "common/proto/storage.pb.h"

namespace weft::client {

// Targets that have lately been slow or have refused, and until when reads go round them.
using Shunned = std::map<TargetId, Instant>;

// Where each attempt at one read goes, and whether there is to be another. Reads spread over a
// group's members by chunk, and turn to the next when one is slow, gone or corrupt.
class ReadAttempts {
 public:
  // Both are empty for a group with one holder, which is simply waited for.
  struct Source {
    std::optional<TargetId> member;
    std::optional<Duration> timeout;
  };

  ReadAttempts(ClusterView& cluster, Shunned& shunned, Duration deadline, const pb::DataRef& data,
               uint64_t offset);

  // For a read that has been tried since then, on an endpoint that is gone.
  void began_at(Instant since) { timeout_ = std::max(timeout_, now() - since); }

  Source next();
  Task<bool> after(int code);

 private:
  // What the map offers. Until the members have been compared, only the primary is read.
  struct Choice {
    uint64_t epoch = 0;
    int readable = 1;

    bool operator==(const Choice&) const = default;
  };

  [[nodiscard]] Choice current_choice() const;
  Task<bool> await_other_copies();

  ClusterView& cluster_;
  Shunned& shunned_;
  Retries retries_;
  Instant deadline_;
  pb::ScrubRequest chunk_;
  uint64_t turn_;
  Choice choice_;  // At the last attempt.
  std::optional<TargetId> last_;
  Duration timeout_;
  int bad_copies_ = 0;
};

}  // namespace weft::client
