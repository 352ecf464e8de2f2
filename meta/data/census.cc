#include "meta/data/census.h"

#include "common/layout/layout.h"

namespace weft::meta {
namespace {

constexpr size_t width = 16;

}  // namespace

// A shard syncs a truncate before any target cuts, and gives up an id before any deletes its data.
bool Census::File::matches(const pb::Inode& live, Harm harm) const {
  if (DataId{live.data_id()} != data || live.links() == 0) return false;
  if (harm == Harm::deleted || harm == Harm::unreachable) return true;
  if (live.truncate_generation() != truncate_generation) return false;
  return harm == Harm::cut || harm == Harm::lost ||
         (live.data_version() == data_version && live.allocated_bytes() == allocated_bytes);
}

void Census::add(const pb::Inode& inode) {
  files_.push_back({.data = DataId{inode.data_id()},
                    .inode = InodeId{inode.id()},
                    .data_version = inode.data_version(),
                    .truncate_generation = inode.truncate_generation(),
                    .allocated_bytes = inode.allocated_bytes(),
                    .groups = &*group_lists_.insert(groups_reached(inode)).first,
                    .named = inode.links() > 0});
}

Task<> Census::take(ClusterView& cluster, uint64_t first, uint64_t end, Stray stray) {
  std::ranges::sort(files_, {}, &File::data);
  Groups groups(cluster);
  failures_ = co_await groups.for_each(
      width, std::bind_front(&Census::ask, this, &groups, first, end, &stray));
  for (const auto& group : cluster.map().message().groups()) {
    if (group.lost()) lost_.insert(GroupId{group.id()});
  }
}

Task<Status> Census::ask(Groups* groups, uint64_t first, uint64_t end, const Stray* stray,
                         GroupId group) {
  WEFT_CO_TRY(co_await groups->list(group, first, end, [&](const pb::DataList::Data& data) {
    const auto owners = std::ranges::equal_range(files_, DataId{data.id()}, {}, &File::data);
    if (owners.empty()) (*stray)(group, data);
    for (File& file : owners) {
      file.found_bytes += data.allocated_bytes();
      file.deleted |= data.deleted();
      file.cut |= data.truncate_generation() > file.truncate_generation;
    }
  }));
  answered_.insert(group);
  co_return {};
}

Census::Harm Census::harm_to(const File& file) const {
  if (!file.named) return Harm::none;
  if (file.deleted) return Harm::deleted;
  if (file.cut) return Harm::cut;
  if (std::ranges::any_of(*file.groups, [this](GroupId group) { return lost_.contains(group); })) {
    return Harm::lost;
  }
  if (!std::ranges::all_of(*file.groups, [this](GroupId group) { return answered(group); })) {
    return Harm::unreachable;
  }
  return !file.groups->empty() && file.found_bytes < file.allocated_bytes ? Harm::missing
                                                                          : Harm::none;
}

}  // namespace weft::meta
