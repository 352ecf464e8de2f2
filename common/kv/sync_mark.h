#pragma once

#include <cstdint>
#include <string>

#include "common/runtime/descriptor.h"

namespace weft {

// A file beside a database, with a sequence number up to which the database is durable. The file is
// never synced: a power cut can leave it behind or unreadable, but never ahead.
class SyncMark {
 public:
  static constexpr const char* name = "SYNCED";

  explicit SyncMark(const std::string& dir) : path_(dir + "/" + name) {}

  // 0 if there is no sound mark.
  [[nodiscard]] uint64_t read() const;

  // A failure only leaves the mark behind.
  void write(uint64_t sequence);

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace weft
