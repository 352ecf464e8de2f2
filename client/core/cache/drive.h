#pragma once

#include <memory>
#include <string>

#include "common/disk/disk.h"
#include "common/runtime/sync.h"

namespace weft::client {

// A disk that nobody waits for long. A call that hangs is left behind with its memory, and until
// it has ended all others fail at once with ETIMEDOUT.
class CacheDrive : Pinned {
 public:
  using Owner = std::shared_ptr<const void>;  // Of the memory, which is not reused after a failure.

  // At most `depth` calls are on the disk at once, which bounds the memory that it can strand.
  CacheDrive(Disk& disk, size_t depth) : disk_(disk), depth_(depth) {}

  Task<Status> read(uint64_t offset, std::span<char> into, Owner owner);
  Task<Status> write(uint64_t offset, std::span<const char> bytes, Owner owner);

  // What these fail to do, the cache does without.
  Task<> reserve(uint64_t offset, uint64_t length);
  Task<> punch_from(uint64_t offset);

  [[nodiscard]] bool readable() const { return overdue_ == 0 && now() >= reads_from_; }
  [[nodiscard]] bool writable() const { return readable() && now() >= writes_from_; }

  void note_error(const Error& error);
  [[nodiscard]] uint64_t errors() const { return errors_; }
  [[nodiscard]] const std::string& last_error() const { return last_error_; }

 private:
  struct Call {
    Owner owner;
    std::optional<Status> status;
    bool overdue = false;
    WaitQueue ended;
  };

  Task<Status> run(Task<Status> work, Owner owner);
  Task<> carry_out(Task<Status> work, std::shared_ptr<Call> call);

  Disk& disk_;
  size_t depth_;
  size_t running_ = 0;
  size_t overdue_ = 0;
  WaitQueue room_;
  Instant reads_from_;
  Instant writes_from_;
  uint64_t errors_ = 0;
  std::string last_error_;
};

}  // namespace weft::client
