#pragma once

#include "meta/data/census.h"
#include "tools/check/finding.h"

namespace weft::check {

// Finds the files that lack data, and the data that lacks a file, while both go on changing.
class DataCheck {
 public:
  DataCheck(ClusterView& cluster, Findings& findings) : cluster_(cluster), findings_(findings) {}

  // These give what the snapshot says.
  void add_file(const pb::Inode& inode);
  void add_garbage(DataId data) { garbage_.push_back(data); }
  void add_unused(uint64_t first, uint64_t end) { unused_[first] = end; }
  void add_shard(ShardId shard, uint64_t next_id) { next_ids_[shard] = next_id; }

  // A record could not be read, and may be what names data that seems to have no file.
  void spare_orphans() { sparing_ = true; }

  Task<Status> run();

  [[nodiscard]] uint64_t files() const { return census_.files().size(); }

 private:
  struct Orphan {
    std::vector<GroupId> groups;
    uint64_t bytes = 0;
  };

  void note_stray(GroupId group, const pb::DataList::Data& data);
  void report_orphans();
  void report_groups();
  Task<Status> confirm_suspects(size_t* next);
  Task<Status> confirm(const meta::Census::File& file, meta::Census::Harm harm);
  Task<bool> all_survived(const pb::Inode& inode);
  void report(std::string_view kind, InodeId inode, std::string detail);

  ClusterView& cluster_;
  Findings& findings_;
  meta::Census census_;
  std::vector<DataId> garbage_;
  std::map<uint64_t, uint64_t> unused_;
  std::map<ShardId, uint64_t> next_ids_;
  std::map<DataId, Orphan> orphans_;
  bool sparing_ = false;
};

}  // namespace weft::check
