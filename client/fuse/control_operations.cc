#include "client/fuse/control.h"
#include "client/fuse/filesystem.h"
#include "common/metrics/sheet.h"

namespace weft::fuse {
namespace {

constexpr size_t max_conversations = 1024;
constexpr Duration map_patience = 200ms;

void write_cache_figures(const pb::CacheStats& cache, metrics::Sheet& sheet) {
  const metrics::Labels hit{{"result", "hit"}};
  const metrics::Labels miss{{"result", "miss"}};
  sheet.add(metrics::cache_size, cache.size_bytes());
  sheet.add(metrics::cache_used, cache.used_bytes());
  sheet.add(metrics::cache_reads, cache.hits(), hit);
  sheet.add(metrics::cache_reads, cache.misses(), miss);
  sheet.add(metrics::cache_read_bytes, cache.hit_bytes(), hit);
  sheet.add(metrics::cache_read_bytes, cache.miss_bytes(), miss);
  sheet.add(metrics::cache_errors, cache.errors());
}

}  // namespace

Filesystem::Conversation& Filesystem::conversation_with(pid_t thread) {
  if (conversations_.size() == max_conversations && !conversations_.contains(thread)) {
    conversations_.erase(conversations_.begin());
  }
  return conversations_[thread];
}

Task<Result<std::string>> Filesystem::get_control(const Request& request, InodeId inode,
                                                  std::string name) {
  if (name == control::mount_info) co_return info_.SerializeAsString();
  if (name == control::last_error) co_return conversation_with(request.caller().pid).last_error;
  if (name == control::path_info) {
    WEFT_CO_ASSIGN(const pb::PathInfo path, co_await describe(inode));
    co_return path.SerializeAsString();
  }
  if (name == control::project_quota || name.starts_with(control::user_quota)) {
    co_return co_await get_quota(request, inode, std::move(name));
  }
  if (name != control::mount_stats) co_return fail(ENODATA);

  pb::MountStats stats;
  for (const auto& [method, count] : co_await client_.targets.carriers().calls_made()) {
    (*stats.mutable_calls())[method] = count;
  }
  stats.set_metadata_cache_bytes(client_.cache.bytes());
  if (client_.data_cache) *stats.mutable_cache() = client_.data_cache->stats();
  co_return stats.SerializeAsString();
}

void Filesystem::write_figures(metrics::Sheet& sheet) const {
  sheet.add(metrics::mount_read, read_bytes_);
  sheet.add(metrics::mount_written, written_bytes_);
  sheet.add(metrics::mount_handles, handles_.size());
  sheet.add(metrics::mount_cache, client_.cache.bytes());
  write_cache_figures(client_.data_cache ? client_.data_cache->stats() : pb::CacheStats(), sheet);
  const BufferPool& buffers = client_.targets.buffers();
  const metrics::Labels pool{{"pool", "mount"}};
  sheet.add(metrics::buffer_limit, buffers.size() * Buffer::capacity, pool);
  sheet.add(metrics::buffer_used, (buffers.size() - buffers.available()) * Buffer::capacity, pool);
}

Task<Result<pb::PathInfo>> Filesystem::describe(InodeId inode) {
  if (const client::FileRef file = client_.files.find(inode))
    std::ignore = co_await file->publish();
  WEFT_CO_ASSIGN(const client::InodeRef found, co_await client_.metadata.inode(inode));
  pb::PathInfo path;
  path.set_shard(raw(home_of(inode)));
  *path.mutable_inode() = *found;
  path.mutable_inode()->clear_inline_data();
  path.mutable_inode()->clear_xattrs();

  WEFT_CO_ASSIGN(const auto partitions, co_await client_.metadata.partitions(found, true));
  for (const pb::Partition& partition : partitions) *path.add_partitions() = partition;
  // A client hears that a group has moved only when it next uses it.
  if (found->has_layout()) std::ignore = co_await client_.cluster.refresh(map_patience);
  for (const GroupId group : groups_of(found->layout())) {
    if (!client_.cluster.map().primary_of(group)) WEFT_CO_TRY(co_await client_.cluster.refresh());
    WEFT_CO_TRY(client_.cluster.map().primary_of(group));
    *(*path.mutable_groups())[raw(group)].mutable_targets() =
        client_.cluster.map().copies_of(group)->members();
  }
  co_return path;
}

Task<Status> Filesystem::set_control(const Request& request, InodeId inode, std::string name,
                                     std::string value) {
  const Failure malformed = fail(EINVAL, "the value of {} is malformed", name);
  if (name == control::mkdir_hint) {
    Conversation& conversation = conversation_with(request.caller().pid) = {.hint_parent = inode};
    if (!conversation.hint.ParseFromString(value)) co_return malformed;
    co_return {};
  }
  if (name != control::layout) co_return fail(EOPNOTSUPP);

  pb::LayoutSpec layout;
  if (!layout.ParseFromString(value)) co_return malformed;
  // The kernel checks no permission for this namespace.
  WEFT_CO_ASSIGN(const client::InodeRef found, co_await client_.metadata.inode(inode));
  if (request.caller().uid != 0 && request.caller().uid != found->uid()) {
    co_return fail(EPERM, "only the owner or root may set a layout");
  }
  co_return co_await client_.mutations.set_layout(inode, std::move(layout));
}

}  // namespace weft::fuse
