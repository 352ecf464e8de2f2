#pragma once

#include <map>
#include <memory>
#include <set>

#include "common/layout/account.h"
#include "common/proto/control.pb.h"
#include "common/runtime/sync.h"

namespace weft::client {

struct Client;

// What this node may still write for one account that has a limit on bytes.
struct Allowance {
  [[nodiscard]] bool has_room(uint64_t bytes) const {
    return bytes <= room_under(room, buffered + granted);
  }

  AccountId account{};

  // Any reply may lower this. Only an answer to a question raises it, since shards differ in how
  // old their views are, and the oldest must not keep a node writing.
  uint64_t room = UINT64_MAX;
  uint64_t step = 0;  // The most that may be buffered.

  uint64_t buffered = 0;   // Admitted writes that have yet to be published.
  uint64_t granted = 0;    // The same for those under grants.
  uint64_t published = 0;  // Of both, ever.
  std::set<InodeId> files;
  bool publishing = false;
};

using AllowanceRef = std::shared_ptr<Allowance>;

// One open file's part in the allowances of its accounts. A write is refused before it is buffered,
// so a quota never costs bytes that were accepted. One caller admits at a time.
class Spending : Pinned {
 public:
  using Standings = google::protobuf::RepeatedPtrField<pb::Standing>;

  Spending(Client& client, InodeId inode) : client_(client), inode_(inode) {}
  ~Spending() { move_to({}); }

  // The file's limited accounts are now these.
  void hear(const Standings& standings);
  [[nodiscard]] bool is_limited() const { return !allowances_.empty(); }

  // These fail with EDQUOT. They take a write for new space unless the inode shows that it is not.
  Task<Status> admit_write(std::shared_ptr<const pb::Inode> inode, uint64_t start, uint64_t end);
  Task<Result<uint64_t>> admit_grant(std::shared_ptr<const pb::Inode> inode, pb::WritePlan plan);

  // How many bytes of writes have been admitted so far, and that so many are published or lost.
  [[nodiscard]] uint64_t admitted() const { return admitted_; }
  void settle(uint64_t admitted);

  void end_grant(uint64_t bytes);
  [[nodiscard]] bool has_open_grants() const { return open_grants_ > 0; }

  // Says whether there were any that had not ended.
  bool end_all_grants();

 private:
  void move_to(std::vector<AllowanceRef> allowances);
  Task<Status> await_room(uint64_t bytes, bool to_buffer);
  Task<Status> find_room(AllowanceRef allowance, uint64_t bytes);
  Task<Status> ask(AllowanceRef allowance);

  Client& client_;
  InodeId inode_;
  std::vector<AllowanceRef> allowances_;
  uint64_t admitted_ = 0;
  uint64_t settled_ = 0;
  uint64_t granted_ = 0;
  uint64_t open_grants_ = 0;
  uint64_t run_start_ = 0;  // Blocks that the latest writes were admitted for.
  uint64_t run_end_ = 0;
};

}  // namespace weft::client
