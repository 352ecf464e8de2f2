#pragma once

#include "tools/tier/site.h"

namespace weft::tier {

// Carries one version of a file between the targets and its object, in parts side by side. It fails
// with ECANCELED once it sees that the file has changed, though the shard has the last word.
//
// A file's checksum is a sum over its MiBs, so that parts may have any size and end in any order.
// Each MiB adds the XXH3 of two numbers: its offset, and the XXH3 of its bytes.
class Transfer : Pinned {
 public:
  // The version is the one that the file has now.
  Transfer(Site& site, const pb::MoveRequest& move, client::FileRef file)
      : site_(site), move_(move), file_(std::move(file)), inode_(file_->inode()) {}

  // To the key that the inode claims. Gives the etag.
  Task<Result<std::string>> upload(s3::Condition condition, s3::Metadata metadata);

  // Both verify the checksum, if the inode has one. The first syncs, and gives the bytes allocated.
  Task<Result<uint64_t>> download_to(client::InodeRef data);
  Task<Result<std::string>> download();

  [[nodiscard]] uint64_t checksum() const { return checksum_; }

 private:
  struct Part;
  using PartRef = std::shared_ptr<Part>;
  using Carry = std::function<Task<Status>(PartRef)>;

  Task<Status> each_part(uint64_t size, Carry carry);
  Task<Status> carry_part(const Carry* carry, PartRef part, Gate::Pass pass);
  Task<Status> confirm();
  [[nodiscard]] Status check_current() const;
  [[nodiscard]] Status check_sum() const;
  [[nodiscard]] Requester requester() const {
    return move_.urgent() ? Requester() : background_work;
  }

  Task<Status> read_part(PartRef part);
  Task<Status> read_piece(Piece piece, char* into, Semaphore::Permit turn);
  Task<Status> put_whole(s3::Condition condition, s3::Metadata metadata, PartRef part);
  Task<Status> put_part(s3::Upload upload, uint64_t size, PartRef part);
  Task<Status> put_parts(s3::Upload upload, uint64_t size, s3::Condition condition);

  Task<Status> get_part(PartRef part);
  Task<Status> write_part(client::InodeRef data, PartRef part);

  Site& site_;
  const pb::MoveRequest& move_;
  client::FileRef file_;
  client::InodeRef inode_;
  uint64_t checksum_ = 0;
  bool failed_ = false;
  std::string etag_;
  std::vector<s3::Part> sent_;
  client::WriteBehind::Receipt written_;
};

}  // namespace weft::tier
