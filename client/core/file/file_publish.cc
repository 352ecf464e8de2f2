#include "client/core/client.h"
#include "common/metrics/incidents.h"
#include "common/runtime/log.h"

namespace weft::client {
namespace {

// Marks pile up in a file that outlives restarts of its targets and is never synced.
constexpr int max_unsynced_marks = 384;

}  // namespace

Status File::health() const {
  if (failure_) return fail(*failure_);
  if (const auto& error = write_behind_.receipt().error) return fail(*error);
  return {};
}

void File::remove_writer() {
  if (--writers_ > 0) return;
  if (spending_.end_all_grants()) hold_.note_miscount();
  if (unpublished_.count == 0) clear_failure();
}

void File::clear_failure() {
  failure_.reset();
  first_lost_ = UINT64_MAX;
}

Task<Status> File::await_publish(bool durable) {
  if (!durable && unpublished_.count == 0) co_return health();
  const auto turn = co_await publishing_.acquire();
  const Status published = co_await publish_in_turn(durable);
  WEFT_CO_TRY(health());
  co_return published;
}

// Writes go on meanwhile. What is published is the file as it was at the start, once the targets
// have all of that, so no reader sees a size ahead of its bytes.
Task<Status> File::publish_in_turn(bool durable) {
  const Unpublished written = unpublished_;
  const bool leaves_inode = written.striped && inode_->content() == pb::Inode::INLINE;

  // The targets get the bytes.
  co_await write_behind_.drain();
  if (write_behind_.receipt().error) co_await note_lost_write();
  WriteBehind::Receipt receipt;
  if (written.count > 0) std::swap(receipt, write_behind_.receipt());

  // They sync them, if need be. Inline bytes may have been synced, so their new copies must be
  // before the old ones go.
  const bool replaces_inline = leaves_inode && !inode_->inline_data().empty();
  pb::PublishRequest request;
  request.set_inode(inode_->id());
  request.set_durable(durable);
  Status synced;
  if (durable || replaces_inline ||
      inode_->unsynced_size() + receipt.marks.size() > max_unsynced_marks) {
    synced = co_await sync_targets(receipt.marks, *request.mutable_synced());
  }

  // The shard hears of them.
  Status sent;
  if (replaces_inline && (!synced || first_lost_ != UINT64_MAX)) {
    sent = synced;  // The file keeps its inline bytes.
  } else if (hold_.mode() != pb::Hold::OPEN && written.count > 0) {
    describe(written, std::move(receipt), *request.mutable_written());
  }
  if (sent && (request.has_written() || !request.synced().empty())) {
    sent = co_await tell_shard(std::move(request));
  } else if (sent && durable) {
    sent = co_await status_of(client_.session.call(method::sync_shard, home_of(id()), pb::Empty()));
  }

  end_publish(written, sent);
  co_return sent ? synced : sent;
}

// Health now refuses new writes. Those under way are lost with the one that failed.
Task<> File::note_lost_write() {
  while (!write_behind_.idle()) co_await write_behind_.drain();
  if (!failure_) failure_ = write_behind_.receipt().error;
  first_lost_ = std::min(first_lost_, write_behind_.receipt().first_lost);
}

// Syncs our own writes and those that any node has published. Afterwards `unsynced` has the marks
// that the inode must keep, and `synced` those that it may drop.
Task<Status> File::sync_targets(Marks& unsynced, Marks& synced) {
  Status status;
  if (hold_.mode() != pb::Hold::EXCLUSIVE_WRITE) status = co_await refresh();
  Marks published = inode_->unsynced();
  add_marks(unsynced, published);
  WEFT_CO_TRY(status);
  WEFT_CO_TRY(co_await client_.targets.sync(unsynced));
  synced = std::move(published);
  unsynced.Clear();
  co_return {};
}

void File::describe(const Unpublished& written, WriteBehind::Receipt receipt,
                    pb::PublishRequest::Written& message) const {
  message.set_end(std::min(written.end, first_lost_));
  message.set_added_bytes(receipt.added_bytes);
  *message.mutable_time() = written.time;
  if (written.inline_data) message.set_inline_data(*written.inline_data);
  *message.mutable_unsynced() = std::move(receipt.marks);
}

Task<Status> File::tell_shard(pb::PublishRequest request) {
  const bool wrote = request.has_written();
  if (wrote) own_data_version_ = inode_->data_version() + 1;
  const auto outcome = co_await client_.mutations.send(method::publish, std::move(request));
  own_data_version_ = 0;
  if (!outcome) co_return fail(outcome.error());
  if (wrote) spending_.hear(outcome->standings());
  if (outcome->incomplete()) co_return co_await refresh();
  co_return {};
}

// The writes are now published or lost. Any that came since are left for the next time.
void File::end_publish(const Unpublished& written, const Status& sent) {
  if (!sent && written.count > 0 && !failure_) failure_ = sent.error();
  if (failure_ && written.count > 0) {
    metrics::count(metrics::Incident::lost_writes);
    log::error("writes to inode {} were lost: {}", inode_->id(), failure_->message());
    client_.kernel.data_lost(id());
    hold_.note_miscount();
  }
  const bool all = unpublished_.count == written.count || (failure_ && write_behind_.idle());
  spending_.settle(all ? unpublished_.admitted : written.admitted);
  if (all) unpublished_ = {};
}

}  // namespace weft::client
