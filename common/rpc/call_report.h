#pragma once

#include <optional>
#include <string_view>

#include "common/cluster/ids.h"
#include "common/rpc/requester.h"
#include "common/runtime/clock.h"

namespace weft {

// What a handler knows of where its time went. The reply tells the caller.
struct ServerTime {
  Duration queued{};  // For a buffer, or for the job's turn.
  Duration moving{};  // In transfers with the caller, which are the network's doing.
  std::optional<TargetId> target;
};

// The part of a file that a call reads or writes.
struct CallSubject {
  InodeId inode{};
  uint64_t offset = 0;
  uint64_t length = 0;
};

// A call that has ended.
struct CallReport {
  uint16_t method = 0;
  std::string_view name;  // The method's, which is a literal.
  NodeId server{};
  JobId job{};
  CallSubject subject;
  uint64_t cause = 0;  // See Reactor::cause().
  int error = 0;

  Instant began;
  Instant sent;  // When it had a slot.
  Instant ended;

  // As the server says. Nothing if it did not answer, or is too old to say.
  Duration queued{};
  Duration served{};
  std::optional<TargetId> target;
};

}  // namespace weft
