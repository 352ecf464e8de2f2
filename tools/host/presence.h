#pragma once

#include <optional>
#include <string>

#include "tools/host/process.h"

namespace weft {

// Shows that a process runs, and keeps a second one out, by a lock on a file. The kernel drops the
// lock when the process dies, so it is never stale, and nothing is written to the file.
class Presence {
 public:
  // `owner` says who is meant to hold the lock, such as "storage 2 of cluster lab".
  Presence(std::string path, std::string_view owner);

  // The lock lasts as long as the descriptor. Fails with EBUSY if another process keeps it.
  [[nodiscard]] Result<Descriptor> claim(Duration patience) const;

  // Nothing if the lock is free, or held for another owner. The holder itself must not ask: closing
  // any descriptor of the file drops its lock.
  [[nodiscard]] Result<std::optional<Process>> holder() const;

 private:
  std::string path_;
  off_t length_;  // Every lock starts at byte 0, and its length stands for the owner.
};

}  // namespace weft
