#pragma once

#include <fcntl.h>

#include "client/api/memory.h"
#include "client/api/node.h"
#include "common/proto/control.pb.h"

namespace weft::api {

// A file that a client holds open for us: a mount, or one in this process. That client keeps the
// session and the size; we only move bytes. Calls block, and are thread-safe.
class OpenFile : Pinned {
 public:
  OpenFile(Contact contact, int flags) : contact_(std::move(contact)), access_(flags & O_ACCMODE) {}
  virtual ~OpenFile() = default;

  [[nodiscard]] const Contact& contact() const { return contact_; }
  [[nodiscard]] Status check_open_for(Direction direction) const {
    const bool reading = direction == Direction::read;
    if (access_ == O_RDWR || access_ == (reading ? O_RDONLY : O_WRONLY)) return {};
    return fail(EBADF, "the file is not open for {}", reading ? "reading" : "writing");
  }

  // The grant covers every write that had ended before the call. A reader's plan is empty.
  virtual Result<pb::Grant> grant(Direction direction, const pb::WritePlan& plan) = 0;
  virtual Status publish(const pb::Receipt& receipt) = 0;

  virtual Result<uint64_t> size() = 0;
  virtual Status truncate(uint64_t size) = 0;
  virtual Status sync() = 0;

 private:
  Contact contact_;
  int access_;
};

using FileRef = std::shared_ptr<OpenFile>;

}  // namespace weft::api
