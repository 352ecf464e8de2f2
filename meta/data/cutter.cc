#include "meta/data/cutter.h"

#include "common/kv/numbered.h"
#include "common/layout/data_ref.h"
#include "common/layout/layout.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/log.h"
#include "meta/shard.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr Duration retry_interval = 1s;

}  // namespace

Status Cutter::recover() {
  return scan_numbered_keys<1>(shard_.store.records(), make_key(key::cut_tag), "",
                               [this](std::string_view key, std::string_view /*value*/) {
                                 running_.insert(InodeId{key_number(key, 0)});
                                 return true;
                               });
}

void Cutter::start() {
  for (const InodeId inode : std::exchange(running_, {})) spawn(keep_trying(inode));
}

void Cutter::plan(pb::Inode& inode, Edit& edit) {
  inode.set_truncate_generation(inode.truncate_generation() + 1);
  edit.batch.put(make_key(key::cut_tag, inode.id()), "");
}

Task<Status> Cutter::finish(InodeId inode, Instant deadline) {
  while (true) {
    if (!running_.contains(inode)) {
      WEFT_CO_ASSIGN(const auto record, shard_.store.records().get(make_key(key::cut_tag, inode)));
      if (!record) co_return {};
      spawn(keep_trying(inode));
    }
    if (running_.contains(inode) && !co_await finished_.wait_until(deadline)) {
      co_return fail(ETIMEDOUT, R"(a truncate waits for a storage server; see "weft status")");
    }
  }
}

Task<> Cutter::keep_trying(InodeId inode) {
  running_.insert(inode);
  while (true) {
    Status done = co_await cut(inode);
    if (done.failed_with(ESTALE)) {  // The file was deleted meanwhile.
      Batch batch;
      batch.erase(make_key(key::cut_tag, inode));
      done = shard_.store.append(std::move(batch));
    }
    if (done) break;
    log::warning("cannot finish a truncate yet: {}", done.error().message());
    co_await sleep_for(retry_interval);
  }
  running_.erase(inode);
  finished_.wake_all();
}

Task<Status> Cutter::cut(InodeId id) {
  WEFT_CO_TRY(co_await shard_.store.sync());
  WEFT_CO_ASSIGN(const pb::Inode inode, shard_.store.inode(id));

  // Every group, not only those below the old size: a writer that died may have gone further.
  std::vector<Task<Result<pb::CutReply>>> cuts;
  for (const GroupId group : groups_of(inode.layout())) {
    pb::CutRequest request;
    *request.mutable_data() = data_ref(inode, group, shard_.cluster.map());
    request.set_size(inode.size());
    cuts.push_back(shard_.cluster.call(method::cut, group, std::move(request)));
  }
  WEFT_CO_ASSIGN(const auto replies, co_await gather(std::move(cuts)));
  uint64_t allocated = 0;
  for (const pb::CutReply& reply : replies) allocated += reply.allocated_bytes();

  co_return co_await status_of(shard_.leader.update({}, id, [&](pb::Inode& cut, Edit& edit) {
    cut.set_allocated_bytes(allocated);
    edit.batch.erase(make_key(key::cut_tag, id));
    return Status();
  }));
}

}  // namespace weft::meta
