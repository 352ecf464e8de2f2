#pragma once

#include "common/rpc/call_report.h"

namespace weft::fuse {

// Time that was spent on servers.
struct WaitSplit {
  Duration network{};
  Duration queue{};
  Duration disk{};
  Duration metadata{};
  NodeId server{};  // The one with the longest stretch of it.
  std::optional<TargetId> target;
};

WaitSplit split_of(const CallReport& call);

// Explains the time of one operation by the calls that it may have waited for. Calls overlap each
// other, and with read-ahead and write-behind they begin before the operation does. So each moment
// goes to the call that ended last of those that were out then, and is split as that whole call is.
class Waits {
 public:
  explicit Waits(Instant began = {}) : began_(began), settled_until_(began) {}

  // In the order of their ends.
  void add(const CallReport& call);

  // It is no longer than from the operation's start to the end of the last call.
  [[nodiscard]] WaitSplit split() const;

 private:
  struct Stretch {
    Instant from;
    Instant to;
    Duration call_took{};
    WaitSplit call;
  };

  [[nodiscard]] WaitSplit with(const Stretch& stretch) const;

  // Only the last stretch can yield to a later call, which keeps this small. A call that covers
  // the whole operation still replaces them all.
  Instant began_;
  Instant settled_until_;
  WaitSplit settled_;
  Duration longest_{};
  std::optional<Stretch> last_;
};

}  // namespace weft::fuse
