#pragma once

#include "client/core/kernel.h"
#include "client/fuse/kernel_pages.h"
#include "client/fuse/kernel_places.h"

namespace weft::fuse {

// What the kernel has of this mount, as the client core sees it.
struct KernelCaches final : client::Kernel {
  static constexpr Duration attribute_timeout = 1s;

  KernelCaches(Notifier::Pools pools, std::function<Task<>(InodeId)> finish_closes)
      : notifier(pools), finish_closes_(std::move(finish_closes)) {}

  void drop_attributes(InodeId inode) override { notifier.drop_attributes(inode); }
  void data_changed(InodeId inode, uint64_t from, uint64_t to, bool own) override {
    pages.data_changed(inode, from, to, own);
  }
  void data_lost(InodeId inode) override {
    notifier.drop_attributes(inode);
    pages.spoil_all(inode);
  }
  void drop_data(ShardId shard) override { pages.spoil_shard(shard); }
  Task<> drop_place(InodeId directory) override { return places.take_back(directory); }
  Task<> drop_places() override { return places.take_back_all(); }
  Task<> settle(InodeId inode) override { return finish_closes_(inode); }

  Notifier notifier;
  KernelPlaces places{notifier};
  KernelPages pages{notifier};
  bool maps_uncached_files = false;  // Shared, too.

 private:
  std::function<Task<>(InodeId)> finish_closes_;
};

}  // namespace weft::fuse
