#include "common/layout/content.h"
#include "common/layout/layout.h"
#include "common/layout/marks.h"
#include "common/posix/time.h"
#include "meta/ops/ops.h"
#include "meta/store/seal.h"

namespace weft::meta {
namespace {

// The sum of a client's max_unsynced_marks and max_receipt_marks, which keep it below this.
constexpr int max_marks = 768;

Status add_written(const pb::PublishRequest::Written& written, pb::Inode& inode) {
  WEFT_TRY(check_resident(inode));
  if (written.end() > max_file_size) return fail(EFBIG);
  if (written.has_inline_data()) {
    if (inode.content() != pb::Inode::INLINE || written.inline_data().size() > max_inline_size) {
      return fail(EINVAL, "the content of inode {} cannot be inline", inode.id());
    }
    inode.set_inline_data(written.inline_data());
  } else {
    inode.set_content(pb::Inode::STRIPED);
    inode.clear_inline_data();
  }
  inode.set_size(std::max(inode.size(), written.end()));
  const int64_t allocated = static_cast<int64_t>(inode.allocated_bytes()) + written.added_bytes();
  inode.set_allocated_bytes(std::max<int64_t>(allocated, 0));
  note_data_change(inode);
  if (written.has_time()) {
    *inode.mutable_mtime() = written.time();
    *inode.mutable_ctime() = later_of(inode.ctime(), written.time());
  }
  for (const pb::WriteMark& mark : written.unsynced()) add_mark(*inode.mutable_unsynced(), mark);
  return {};
}

}  // namespace

Answer<pb::Outcome> publish(Shard* shard, Caller caller, pb::PublishRequest request) {
  const auto change = [&](pb::Inode& inode, Edit& /*edit*/) -> Status {
    if (request.has_written()) {
      WEFT_TRY(check_hold(*shard, caller.session, inode, pb::Hold::SHARED_WRITE));
      WEFT_TRY(check_mutable(inode));
      WEFT_TRY(add_written(request.written(), inode));
    }
    for (const pb::WriteMark& mark : request.synced()) clear_mark(*inode.mutable_unsynced(), mark);
    if (inode.unsynced_size() > max_marks)
      return fail(EIO, "the file has too many unsynced writes");
    return {};
  };
  WEFT_CO_ASSIGN(pb::Outcome outcome,
                 co_await shard->leader.update(caller, InodeId{request.inode()}, change));
  if (request.durable()) WEFT_CO_TRY(co_await shard->store.sync());
  if (request.has_written()) {
    *outcome.mutable_standings() =
        co_await shard->limits.renewed_standings_of(InodeId{request.inode()});
  }
  co_return outcome;
}

}  // namespace weft::meta
