#include "meta/data/collector.h"

#include "common/kv/numbered.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/log.h"
#include "meta/store/edit.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

// An open that found the name just before it went still finds the inode.
constexpr Duration orphan_grace = 1s;
constexpr Duration reap_interval = 250ms;
constexpr Duration retry_interval = 2s;
constexpr Duration delete_timeout = 10s;
constexpr size_t batch_size = 256;

Task<Status> delete_at(ClusterView* cluster, NodeId node, std::vector<pb::DataRef> data,
                       std::map<DataId, pb::Garbage>* left) {
  for (size_t done = 0; done < data.size(); done += max_deletes_per_request) {
    pb::DeleteRequest request;
    for (size_t i = done; i < std::min(data.size(), done + max_deletes_per_request); ++i) {
      *request.add_data() = data[i];
    }
    WEFT_CO_TRY(co_await cluster->endpoint().call(method::delete_data, node, request,
                                                  {.timeout = delete_timeout}));
    for (const pb::DataRef& deleted : request.data()) {
      auto& groups = *left->at(DataId{deleted.data_id()}).mutable_groups();
      groups.erase(std::ranges::find(groups, deleted.group()));
    }
  }
  co_return {};
}

}  // namespace

Status Collector::recover() {
  return scan_numbered_keys<1>(store_.records(), make_key(key::orphan_tag), "",
                               [this](std::string_view key, std::string_view /*value*/) {
                                 add_orphan(InodeId{key_number(key, 0)});
                                 return true;
                               });
}

void Collector::start() {
  spawn(keep_reaping());
  spawn(keep_deleting());
}

void Collector::add_orphan(InodeId inode) {
  if (orphans_.empty()) work_.wake_all();
  orphans_[inode] = now() + orphan_grace;
}

void Collector::wake() {
  any_garbage_ = true;
  work_.wake_all();
}

Task<> Collector::keep_reaping() {
  while (true) {
    while (orphans_.empty()) co_await work_.wait();
    co_await sleep_for(reap_interval);
    if (const Status reaped = co_await reap_orphans(); !reaped) {
      log::warning("cannot free deleted files yet: {}", reaped.error().message());
    }
  }
}

// No lease covers an orphan and no transaction can link it, so this needs no recall and no lock.
Task<Status> Collector::reap_orphans() {
  for (auto next = orphans_.begin(); next != orphans_.end() && sessions_.all_current();) {
    Edit edit(store_);
    std::vector<InodeId> reaped;
    for (; next != orphans_.end() && reaped.size() < batch_size; ++next) {
      const auto [id, due] = *next;
      if (now() < due || holds_.is_held(id)) continue;
      const Result<pb::Inode> inode = store_.inode(id);
      if (!inode && !inode.failed_with(ESTALE)) co_return fail(inode.error());
      if (inode && inode->links() == 0) {  // Else fsck has given it a name, or the record is wrong.
        if (S_ISREG(inode->mode())) edit.retire_data(*inode);
        edit.erase_inode(*inode);
      }
      edit.batch.erase(make_key(key::orphan_tag, id));
      reaped.push_back(id);
    }
    if (reaped.empty()) break;
    WEFT_CO_TRY(edit.commit());
    for (const InodeId id : reaped) orphans_.erase(id);
    wake();
    co_await yield();
  }
  co_return {};
}

Task<> Collector::keep_deleting() {
  while (true) {
    while (!std::exchange(any_garbage_, false)) co_await work_.wait();
    const Status deleted = co_await delete_garbage();
    if (!deleted) {
      log::warning("cannot free deleted data yet: {}", deleted.error().message());
      any_garbage_ = true;
    }
    co_await sleep_for(deleted ? reap_interval : retry_interval);
  }
}

// One pass. What a silent server holds is left for the next, and holds up nothing behind it.
Task<Status> Collector::delete_garbage() {
  Status pass;
  for (uint64_t from = 0;;) {
    std::map<DataId, pb::Garbage> garbage;
    WEFT_CO_TRY(scan_numbered<pb::Garbage, 1>(
        store_.records(), make_key(key::garbage_tag), make_key(key::garbage_tag, from),
        [&garbage](std::string_view key, pb::Garbage record) {
          garbage[DataId{key_number(key, 0)}] = std::move(record);
          return garbage.size() < batch_size;
        }));
    if (garbage.empty()) co_return pass;
    from = raw(garbage.rbegin()->first) + 1;
    WEFT_CO_TRY(co_await store_.sync());
    if (Status deleted = co_await delete_batch(std::move(garbage)); !deleted) pass = deleted;
  }
}

Task<Status> Collector::delete_batch(std::map<DataId, pb::Garbage> garbage) {
  if (cluster_.map().version() == 0) WEFT_CO_TRY(co_await cluster_.refresh());
  std::map<NodeId, std::vector<pb::DataRef>> by_node;
  for (const auto& [data_id, record] : garbage) {
    for (const uint32_t group : record.groups()) {
      WEFT_CO_ASSIGN(const NodeId node, cluster_.map().node_of(GroupId{group}));
      pb::DataRef& data = by_node[node].emplace_back();
      data.set_group(group);
      data.set_map_version(cluster_.map().version());
      data.set_data_id(raw(data_id));
    }
  }
  TaskGroup deletes;
  for (auto& [node, data] : by_node)
    deletes.start(delete_at(&cluster_, node, std::move(data), &garbage));
  const Status deleted = co_await deletes.join();

  Batch batch;
  for (const auto& [data_id, left] : garbage) {
    if (left.groups().empty()) {
      batch.erase(make_key(key::garbage_tag, data_id));
    } else {
      batch.put(make_key(key::garbage_tag, data_id), left.SerializeAsString());
    }
  }
  WEFT_CO_TRY(store_.append(std::move(batch)));
  co_return deleted;
}

}  // namespace weft::meta
