#pragma once

#include <deque>
#include <map>
#include <optional>

#include "meta/records.pb.h"
#include "tools/check/finding.h"

namespace weft::check {

// Checks names, inodes, partitions and totals against each other. It must be given all inodes, in
// order of id, then the other records, and the entries last.
class NameCheck {
 public:
  NameCheck(uint32_t shard_count, Findings& findings) : totals_(shard_count), findings_(findings) {}

  void add_inode(const pb::Inode& inode);

  // It exists, but nothing that it says can be trusted. So nothing that leads to it is touched.
  void add_damaged_inode(InodeId id);

  void add_head(ShardId shard, pb::LogHead head);
  void add_orphan(InodeId id);
  void add_partition(ShardId shard, InodeId directory, std::optional<pb::Partition> partition);
  void add_entry(ShardId shard, std::string_view key, std::string_view value);

  void finish();

 private:
  struct Node {
    InodeId id{};
    InodeId parent{};
    InodeId named_in{};
    uint32_t links = 0;
    uint32_t names = 0;
    uint32_t type = 0;  // 0 if the inode is damaged.
    bool orphan = false;

    [[nodiscard]] bool is_deleted() const { return orphan && links == 0 && type != 0; }
  };
  struct Entry {
    ShardId shard{};
    std::string key;
    std::string value;
  };
  struct Directory {
    pb::PartitionMap map;
    bool sound = true;  // Else `map` is what a repair would give it.
    Entry name;
    uint32_t walk = 0;  // The first way up that passed it.
  };
  struct Part {
    std::optional<pb::Partition> stored;
    bool damaged = false;
    uint64_t entries = 0;
    uint64_t subdirectories = 0;
  };
  struct Totals {
    std::optional<pb::LogHead> stored;
    pb::LogHead counted;
  };

  Node* find(InodeId id);
  Finding& report(std::string_view kind, InodeId inode, std::string detail);
  Finding& report(std::string_view kind, const Entry& entry, uint32_t keep_as, std::string detail);
  void report_lost(Finding& finding, const Node& node);
  bool count_name(Node& node, const Entry& entry);
  void check_links(const Node& node);
  void check_loops();
  void check_partitions(InodeId id, const Directory& directory);
  void check_totals(ShardId shard, const Totals& totals);

  std::deque<Node> nodes_;
  std::map<InodeId, Directory> directories_;
  std::map<std::pair<InodeId, ShardId>, Part> parts_;
  std::vector<Totals> totals_;
  Findings& findings_;
};

}  // namespace weft::check
