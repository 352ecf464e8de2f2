#pragma once

#include <map>

#include "client/api/node.h"
#include "client/api/plan.h"
#include "client/core/file/read_attempts.h"
#include "common/proto/control.pb.h"
#include "common/proto/storage.pb.h"

namespace weft::api {

// Single transfers between targets and the caller's memory, with their checksums and retries, over
// one endpoint. After an ETIMEDOUT a server may still reach that memory, until this is destroyed.
class Mover : Pinned {
 public:
  Mover(EventLoop& loop, std::unique_ptr<Node> node, Duration deadline);
  ~Mover();

  [[nodiscard]] ClusterView& cluster() const { return node_->view(); }

  // Waits for room among the transfers with the target, so that a slow one holds up no other.
  Task<Semaphore::Permit> admit(TargetId target, const Transfer& transfer);

  Task<Status> read(const pb::Grant& grant, const Transfer& transfer,
                    client::ReadAttempts& attempts);
  Task<Status> read_inline(const pb::Inode& inode, const Transfer& transfer);
  Task<Result<pb::WriteReply>> write(const pb::Grant& grant, const Transfer& transfer,
                                     uint64_t serial);

  void detach(const Memory* memory) { attachments_.erase(memory); }

 private:
  using Source = client::ReadAttempts::Source;

  // Enough to keep a drive busy, and few enough that none waits long at its server.
  struct Window {
    Semaphore exposed{8};
    Semaphore copied{64};
  };

  Result<Attachment*> attachment_of(const Segment& segment);
  Task<Status> read_copied(const pb::Grant& grant, const Transfer& transfer, Source source);
  Task<Status> read_exposed(const pb::Grant& grant, const Transfer& transfer, Source source);
  Task<Result<pb::ReadReply>> ask(const pb::Grant& grant, const Transfer& transfer, Source source,
                                  std::shared_ptr<Exposure> exposure);
  [[nodiscard]] Failure corrupt(const Transfer& transfer, Source source, uint64_t distance) const;
  Task<Status> copy_in(const Transfer& transfer, std::string_view bytes);
  Task<Result<pb::WriteReply>> write_once(const pb::Grant& grant, const Transfer& transfer,
                                          uint64_t serial);

  std::unique_ptr<Node> node_;
  Duration deadline_;
  Requester requester_;
  Site site_;
  std::map<const Memory*, std::unique_ptr<Attachment>> attachments_;
  std::map<TargetId, Window> windows_;
};

}  // namespace weft::api
