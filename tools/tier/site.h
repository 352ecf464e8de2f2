#pragma once

#include "client/core/client.h"
#include "common/proto/tier.pb.h"
#include "tools/tier/stores.h"

namespace weft::tier {

// What one S3 request moves, unless the file has too many such parts.
inline constexpr uint64_t part_size = 8 * mib;

// Admits work while less than its limit is in use, and urgent work up to twice that.
class Gate : Pinned {
 public:
  struct Leave {
    void operator()(Gate* gate) const {
      gate->used_ -= amount;
      gate->reconsider();
    }
    uint64_t amount;
  };
  using Pass = std::unique_ptr<Gate, Leave>;

  explicit Gate(uint64_t limit) : limit_(limit) {}

  Task<Pass> enter(uint64_t amount, const pb::MoveRequest* move) {
    co_await yield();  // Those who have been woken go first.
    while (used_ >= (move->urgent() ? 2 * limit_ : limit_)) co_await changed_.wait();
    used_ += amount;
    co_return Pass(this, Leave{amount});
  }

  // Some work has become urgent.
  void reconsider() { changed_.wake_all(); }

 private:
  uint64_t limit_;
  uint64_t used_ = 0;
  WaitQueue changed_;
};

// What a mover works with. It belongs to the mover's reactor, and outlives that reactor's tasks.
struct Site {
  client::Client& client;
  Stores& stores;
  Tally& tally;
  Gate memory;  // For parts in transit.
};

inline s3::Location location_of(const pb::ObjectCopy& object) {
  return {.bucket = object.bucket(), .key = object.key()};
}

inline pb::ObjectCopy object_at(const pb::Attachment& attachment, std::string key) {
  pb::ObjectCopy object;
  *object.mutable_store() = attachment.store();
  object.set_bucket(attachment.bucket());
  object.set_key(std::move(key));
  return object;
}

// moves.cc. The request may turn urgent meanwhile.
Task<Status> move_file(Site* site, const pb::MoveRequest* move);

// import.cc
Task<Status> probe_bucket(Site* site, pb::Attachment attachment);
Task<Result<pb::ImportReply>> import_page(Site* site, pb::ImportRequest request);

// sweep.cc: one pass of a directory's policy.
Task<Status> sweep(Site* site, InodeId directory);

}  // namespace weft::tier
