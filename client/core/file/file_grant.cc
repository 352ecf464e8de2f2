#include "client/core/client.h"
#include "common/layout/content.h"
#include "common/trust/capability.h"

namespace weft::client {
namespace {

// With these, the marks that an inode keeps stay within what its shard takes.
constexpr int max_receipt_marks = 384;

}  // namespace

pb::Grant File::grant(uint64_t size, bool writing) const {
  pb::Grant grant;
  grant.set_session(raw(client_.session.id()));
  grant.set_map_version(client_.cluster.map().version());
  pb::Inode& inode = *grant.mutable_inode();
  inode.set_id(inode_->id());
  inode.set_size(size);
  if (const std::string* content = inline_content()) {
    inode.set_content(pb::Inode::INLINE);
    inode.set_inline_data(*content);
    return grant;
  }
  if (inode_->content() == pb::Inode::OBJECT) inode.set_content(pb::Inode::OBJECT);
  inode.set_data_id(inode_->data_id());
  inode.set_layout_generation(inode_->layout_generation());
  inode.set_truncate_generation(inode_->truncate_generation());
  *inode.mutable_capabilities() = inode_->capabilities();
  *inode.mutable_capabilities()->mutable_from_mount() =
      mount_capability(capability_secret(client_.key), DataId{inode.data_id()},
                       writing ? Use::writing : Use::reading, client_.session.id(),
                       wall_time() + client_.settings.capability_life);
  *inode.mutable_layout() = inode_->layout();
  for (auto& extent : *inode.mutable_layout()->mutable_extents()) extent.clear_pool();
  return grant;
}

Task<Result<pb::Grant>> File::grant_reading() {
  if (hold_.mode() != pb::Hold::EXCLUSIVE_WRITE) WEFT_CO_TRY(co_await refresh());
  if (is_released(*inode_)) WEFT_CO_TRY(co_await fetch());
  // The size first: every write below it is then among those that are waited for.
  const uint64_t known_size = size();
  if (!write_behind_.idle()) co_await write_behind_.drain();
  if (const auto& error = write_behind_.receipt().error) {
    co_return fail(EIO, "{}", error->message());
  }
  co_return grant(std::min(known_size, size()), false);
}

Task<Result<pb::Grant>> File::grant_writing(pb::WritePlan plan) {
  WEFT_CO_ASSIGN(const auto turn, co_await begin_write(pb::Hold::SHARED_WRITE));
  if (inline_content() != nullptr) WEFT_CO_TRY(co_await leave_inode());
  WEFT_CO_TRY(co_await publish());  // Or our earlier writes could land on the grantee's.
  WEFT_CO_ASSIGN(const uint64_t admitted, co_await spending_.admit_grant(inode_, std::move(plan)));
  pb::Grant given = grant(size(), true);
  given.set_admitted_bytes(admitted);
  co_return given;
}

// A mark that no target can vouch for would make every later fsync of the file fail.
Task<Status> File::check_receipt(const pb::Receipt& receipt) {
  if (receipt.end() > max_file_size) co_return fail(EFBIG);
  if (receipt.marks_size() > max_receipt_marks) {
    co_return fail(EINVAL, "a receipt has more than {} marks", max_receipt_marks);
  }
  for (const pb::WriteMark& mark : receipt.marks()) {
    const auto known = [&] {
      const ClusterMap& map = client_.cluster.map();
      return map.targets().contains(TargetId{mark.target()}) &&
             map.primary_of(GroupId{mark.group()});
    };
    if (!known()) WEFT_CO_TRY(co_await client_.cluster.refresh());
    if (!known())
      co_return fail(EINVAL, "there is no target {} in a group {}", mark.target(), mark.group());
  }
  co_return {};
}

Task<Status> File::publish_receipt(pb::Receipt receipt) {
  const Status published = co_await take_receipt(receipt);
  if (!published || receipt.miscounted()) hold_.note_miscount();
  if (receipt.has_admitted_bytes()) spending_.end_grant(receipt.admitted_bytes());
  co_return published;
}

// The hold may have been away since the grant. While we have it, nobody else can truncate.
Task<Status> File::take_receipt(const pb::Receipt& receipt) {
  read_ahead_.clear();
  WEFT_CO_TRY(co_await check_receipt(receipt));
  {
    const auto turn = co_await writing_.acquire();
    WEFT_CO_TRY(co_await prepare_to_write(pb::Hold::SHARED_WRITE));
    if (inline_content() != nullptr || receipt.data_id() != inode_->data_id() ||
        receipt.layout_generation() != inode_->layout_generation() ||
        receipt.truncate_generation() != inode_->truncate_generation()) {
      co_return fail(ESTALE, "inode {} was truncated or migrated during a write", inode_->id());
    }
    const uint64_t fullest = round_up(std::max(size(), receipt.end()), block_size);
    const auto room = static_cast<int64_t>(fullest - std::min(fullest, inode_->allocated_bytes()));
    WriteBehind::Receipt& own = write_behind_.receipt();
    if (receipt.added_bytes() > room - own.added_bytes) hold_.note_miscount();
    own.added_bytes +=
        std::max<int64_t>(std::min(receipt.added_bytes(), room - own.added_bytes), 0);
    add_marks(own.marks, receipt.marks());
    note_write(receipt.end());
  }
  co_return co_await publish();
}

}  // namespace weft::client
