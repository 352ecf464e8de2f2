#pragma once

#include <deque>
#include <map>

#include "common/proto/inode.pb.h"
#include "meta/data/groups.h"

namespace weft::meta {

// Sets what the inodes say of their data beside what the groups hold. The groups are asked later
// than the inodes were read, so a difference is only a suspicion until the inode is read again.
class Census {
 public:
  enum class Harm : uint8_t { none, deleted, cut, lost, unreachable, missing };

  struct File {
    DataId data{};
    InodeId inode{};
    uint64_t data_version = 0;
    uint64_t truncate_generation = 0;
    uint64_t allocated_bytes = 0;
    uint64_t found_bytes = 0;
    const std::vector<GroupId>* groups = nullptr;  // Those that a read of all of it would ask.
    bool named = false;
    bool deleted = false;
    bool cut = false;

    // Whether the suspicion still applies to the inode as it is now.
    [[nodiscard]] bool matches(const pb::Inode& live, Harm harm) const;
  };

  // Hears of each record in a group that is of none of the files.
  using Stray = std::function<void(GroupId, const pb::DataList::Data&)>;

  // A regular file, whose layout has passed check_layout.
  void add(const pb::Inode& inode);

  // Asks every group about the ids from `first`, and before `end`.
  Task<> take(ClusterView& cluster, uint64_t first, uint64_t end, Stray stray);

  [[nodiscard]] const std::deque<File>& files() const { return files_; }
  [[nodiscard]] Harm harm_to(const File& file) const;
  [[nodiscard]] const std::map<GroupId, Error>& failures() const { return failures_; }
  [[nodiscard]] bool answered(GroupId group) const { return answered_.contains(group); }

 private:
  Task<Status> ask(Groups* groups, uint64_t first, uint64_t end, const Stray* stray, GroupId group);

  std::deque<File> files_;
  std::set<std::vector<GroupId>> group_lists_;  // Many files share each.
  std::set<GroupId> answered_;
  std::set<GroupId> lost_;
  std::map<GroupId, Error> failures_;
};

}  // namespace weft::meta
