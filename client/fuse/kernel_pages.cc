#include "client/fuse/kernel_pages.h"

namespace weft::fuse {
namespace {

// Another node's change usually comes to light in a lookup or a getattr. A drop at that moment
// makes the kernel discard the reply's attributes, and refuse a new owner.
constexpr Duration time_to_take_reply = 100ms;

}  // namespace

Task<bool> KernelPages::open(InodeId inode, uint64_t data_version) {
  const auto [file, is_new] = files_.try_emplace(inode, Pages{.data_version = data_version});
  ++file->second.opens;
  // The kernel could drop them itself, but a second open might read them before it had.
  co_await catch_up(inode, data_version);
  co_return !is_new;
}

Task<> KernelPages::catch_up(InodeId inode, uint64_t data_version) {
  auto file = files_.find(inode);
  while (file != files_.end() && file->second.dropping) {
    co_await dropped_.wait();
    file = files_.find(inode);
  }
  if (file == files_.end()) co_return;
  Pages& pages = file->second;
  if (pages.data_version >= data_version && !pages.stale) co_return;

  pages.data_version = std::max(pages.data_version, data_version);
  pages.stale = false;
  pages.dropping = true;
  co_await notifier_.drop_pages(inode, 0, 0);
  pages.dropping = false;
  dropped_.wake_all();
}

void KernelPages::data_changed(InodeId inode, uint64_t from, uint64_t to, bool own) {
  const auto file = files_.find(inode);
  if (file == files_.end()) return;
  if (own && file->second.data_version == from) {
    file->second.data_version = to;
  } else if (file->second.opens > 0) {
    if (std::exchange(file->second.due_version, to) == 0) spawn(catch_up_soon(inode));
  }
}

Task<> KernelPages::catch_up_soon(InodeId inode) {
  co_await sleep_for(time_to_take_reply);
  const auto file = files_.find(inode);
  if (file != files_.end()) co_await catch_up(inode, std::exchange(file->second.due_version, 0));
}

Task<> KernelPages::spoil(InodeId inode, uint64_t offset, uint64_t length) {
  const auto file = files_.find(inode);
  if (file == files_.end()) co_return;
  if (file->second.opens == 0) {
    file->second.stale = true;
  } else {
    co_await notifier_.drop_pages(inode, offset, length);
  }
}

void KernelPages::spoil_all(InodeId inode) {
  const auto file = files_.find(inode);
  if (file == files_.end() || std::exchange(file->second.stale, true)) return;
  if (file->second.opens > 0) spawn(catch_up(inode, 0));
}

void KernelPages::spoil_shard(ShardId shard) {
  for (auto& [inode, pages] : files_) {
    if (home_of(inode) != shard) continue;
    pages.data_version = pages.due_version = 0;
    spoil_all(inode);
  }
}

// Lookups are not counted: the kernel forgets an inode all at once, and if it has looked it up
// again since, the next open only costs it its pages.
void KernelPages::forget(InodeId inode) {
  const auto file = files_.find(inode);
  if (file != files_.end() && file->second.opens == 0 && !file->second.dropping) files_.erase(file);
}

}  // namespace weft::fuse
