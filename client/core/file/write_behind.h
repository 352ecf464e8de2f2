#pragma once

#include <map>

#include "client/core/file/targets.h"

namespace weft::client {

// One file's writes, between the caller and the targets. Writes to one chunk gather into runs, runs
// go out side by side, and runs that overlap arrive in the order they were written.
class WriteBehind : Pinned {
 public:
  // What the targets have answered since it was last taken.
  struct Receipt {
    Marks marks;
    int64_t added_bytes = 0;
    std::optional<Error> error;
    uint64_t first_lost = UINT64_MAX;

    void add(const pb::WriteReply& reply);
  };

  // `keep` gives a reference that keeps this object alive, for each run that is sent.
  WriteBehind(Targets& targets, Session& session, std::function<std::shared_ptr<void>()> keep)
      : targets_(targets), session_(session), keep_(std::move(keep)) {}

  void work_for(Requester requester) { requester_ = requester; }

  // Returns once the bytes are buffered. One caller at a time.
  Task<Status> add(InodeRef inode, uint64_t offset, Bytes bytes);

  // Sends what is still merging, without waiting.
  void send_all();

  // Returns once the targets have answered all earlier writes that touch the range.
  Task<> drain(uint64_t offset = 0, uint64_t end = UINT64_MAX);

  [[nodiscard]] bool idle() const { return merging_.empty() && flying_.empty(); }
  [[nodiscard]] uint64_t buffered_bytes() const;
  [[nodiscard]] Receipt& receipt() { return receipt_; }
  [[nodiscard]] const Receipt& receipt() const { return receipt_; }

 private:
  struct Run {
    InodeRef inode;
    std::vector<Piece> pieces;  // In order, and end to end in the buffer.
    BufferRef buffer;
    SessionId session{};
    Requester requester;

    [[nodiscard]] bool fits(Piece piece) const;
    void add(Piece piece, std::string_view bytes);
    [[nodiscard]] Piece last_after(Piece piece) const;
    [[nodiscard]] Piece extent() const;
    [[nodiscard]] uint64_t blocks() const;
  };
  struct Flight {
    Piece extent;
    uint64_t blocks = 0;
  };
  using Runs = std::map<uint64_t, Run>;

  void send(Runs::iterator run);
  Task<> fly(Run run);
  [[nodiscard]] bool any_flying(uint64_t before, uint64_t offset, uint64_t end) const;

  Targets& targets_;
  Session& session_;
  Requester requester_;
  std::function<std::shared_ptr<void>()> keep_;
  Runs merging_;                       // By chunk, so none overlaps another.
  std::map<uint64_t, Flight> flying_;  // In the order they were sent.
  uint64_t next_flight_ = 0;
  Receipt receipt_;
  WaitQueue landed_;
};

}  // namespace weft::client
