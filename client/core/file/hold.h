#pragma once

#include "client/core/session.h"

namespace weft::client {

// What the home shard knows of one open file: that it is open, and that we may write it. A file
// that was opened under a lease has no hold until that lease is recalled.
class Hold : Pinned {
 public:
  using Mode = pb::Hold::Mode;

  Hold(Session& session, InodeId inode)
      : session_(session), inode_(inode), open_token_(session.new_token()) {}
  ~Hold();

  [[nodiscard]] bool is_registered() const { return registered_; }
  [[nodiscard]] Mode mode() const { return mode_; }
  [[nodiscard]] bool is_write_token(uint64_t token) const { return token == write_token_; }

  // Takes over an open hold that the shard has granted, if we had none.
  bool adopt(uint64_t token);
  void adopt_for_writing(uint64_t token);

  // Adds what we have to a reclaim; the caller says when that has arrived.
  void describe(pb::ReclaimRequest& request, uint64_t inode_version);
  void mark_registered() { registered_ = true; }

  // Gives up the present mode, so every write must have been published, and asks for another.
  // The caller absorbs the facts.
  Task<Result<pb::HoldReply>> acquire(Mode mode, bool keeps_bytes = false);

  // The hold on a sealed file is only for moving its data.
  [[nodiscard]] bool allows(Mode mode, bool keeps_bytes) const {
    return mode_ >= mode && (keeps_bytes || !sealed_);
  }

  // The targets may have blocks that were never published. The release will tell the shard.
  void note_miscount() { miscounted_ = true; }

  void stop_writing() { mode_ = pb::Hold::OPEN; }
  void forfeit();

 private:
  Session& session_;
  InodeId inode_;
  uint64_t open_token_;
  bool open_token_sent_ = false;
  uint64_t adopted_token_ = 0;
  uint64_t write_token_ = 0;
  bool registered_ = false;
  bool miscounted_ = false;
  bool sealed_ = false;
  Mode mode_ = pb::Hold::OPEN;
};

}  // namespace weft::client
