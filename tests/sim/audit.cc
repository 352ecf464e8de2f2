#include "tests/sim/audit.h"

#include <sys/stat.h>

#include <set>

#include "common/proto/quota.pb.h"
#include "meta/records.pb.h"
#include "meta/store/keys.h"

namespace weft::sim {
namespace {

namespace key = meta::key;

const char* work_of(char tag) {
  switch (tag) {
    case key::orphan_tag:
      return "an orphan";
    case key::garbage_tag:
      return "garbage";
    case key::cut_tag:
      return "a cut";
    case key::migration_tag:
      return "a migration";
    case key::intent_tag:
      return "an intent";
    case key::decision_tag:
      return "a decision";
    case key::labelling_tag:
      return "names to label";
    default:
      return nullptr;
  }
}

class Auditor {
 public:
  Audit run(std::span<const Records* const> shards) && {
    for (uint32_t shard = 0; shard < shards.size(); ++shard) load(ShardId{shard}, *shards[shard]);
    if (!inodes_.contains(root_inode)) report("the root is missing");
    for (const auto& [name, node] : audit_.names) check_entry(name, node);
    for (const auto& [id, inode] : inodes_) {
      if (id != root_inode) check_links(id, inode);
      if (S_ISDIR(inode.mode()) && inode.links() > 0) {
        check_ancestors(id);
        check_partitions(id, inode.partitions());
      }
    }
    for (const auto& [place, partition] : partitions_) {
      report("shard {} has a stray partition of {:x}", raw(place.second), raw(place.first));
    }
    return std::move(audit_);
  }

 private:
  using Place = std::pair<InodeId, ShardId>;
  using Shares = std::map<uint64_t, std::pair<uint64_t, uint64_t>>;  // Bytes and files.

  template <class... Args>
  void report(fmt::format_string<Args...> pattern, Args&&... args) {
    audit_.problems.push_back(fmt::format(pattern, std::forward<Args>(args)...));
  }

  template <class Record>
  Record parse(const std::string& value) {
    Record record;
    if (!record.ParseFromString(value)) report("a {} cannot be parsed", record.GetTypeName());
    return record;
  }

  void load(ShardId shard, const Records& records) {
    pb::LogHead head;
    uint64_t entries = 0;
    uint64_t inodes = 0;
    uint64_t directories = 0;
    Shares stored_shares;
    Shares counted_shares;
    for (const auto& [stored, value] : records) {
      const char tag = stored.front();
      if (const char* work = work_of(tag)) report("shard {} still has {}", raw(shard), work);
      if (tag == key::head_tag) {
        head = parse<pb::LogHead>(value);
      } else if (tag == key::partition_tag) {
        partitions_[{InodeId{key_number(stored, 0)}, shard}] = parse<pb::Partition>(value);
      } else if (tag == key::inode_tag) {
        const InodeId id{key_number(stored, 0)};
        const pb::Inode& inode = inodes_[id] = parse<pb::Inode>(value);
        if (home_of(id) != shard || inode.id() != raw(id)) report("{:x} is misplaced", raw(id));
        ++inodes;
        charge(inode, counted_shares);
        directories += uint64_t{S_ISDIR(inode.mode())};
      } else if (tag == key::share_tag) {
        const auto share = parse<pb::Amount>(value);
        stored_shares[key_number(stored, 0)] = {share.bytes(), share.files()};
      } else if (tag == key::entry_tag) {
        load_entry(shard, stored, parse<pb::Entry>(value));
        ++entries;
      }
    }
    if (head.entries() != entries || head.inodes() != inodes || head.directories() != directories) {
      report("the totals of shard {} are wrong", raw(shard));
    }
    if (stored_shares != counted_shares) report("the shares of shard {} are wrong", raw(shard));
  }

  static void charge(const pb::Inode& inode, Shares& shares) {
    std::vector<uint64_t> accounts{inode.uid()};
    if (inode.project() != 0) accounts.push_back((uint64_t{1} << 32) | inode.project());
    for (const uint64_t account : accounts) {
      auto& [bytes, files] = shares[account];
      ++files;
      if (!S_ISREG(inode.mode())) continue;
      bytes += inode.allocated_bytes() + (inode.inline_data().empty() ? 0 : 4096);
    }
  }

  void load_entry(ShardId shard, const std::string& stored, const pb::Entry& entry) {
    const Name name{InodeId{key_number(stored, 0)}, std::string(key::name_in(stored))};
    const Node node{.inode = InodeId{entry.inode()}, .is_directory = S_ISDIR(entry.type())};
    if (stored != key::entry(name.directory, name.text)) report("{} has a wrong hash", name.text);
    if (!audit_.names.emplace(name, node).second) report("{} is on two shards", name.text);
    shard_of_[name] = shard;
    parents_[node.inode].push_back(name.directory);
    pb::Partition& counted = counted_[{name.directory, shard}];
    counted.set_entries(counted.entries() + 1);
    counted.set_subdirectories(counted.subdirectories() + uint64_t{node.is_directory});
  }

  void check_entry(const Name& name, Node node) {
    const auto inode = inodes_.find(node.inode);
    if (inode == inodes_.end()) {
      report("{} dangles", name.text);
    } else if (S_ISDIR(inode->second.mode()) != node.is_directory) {
      report("{} has the wrong type", name.text);
    }
    const auto directory = inodes_.find(name.directory);
    if (directory == inodes_.end() || directory->second.links() == 0 ||
        directory->second.partitions().ranges().empty()) {
      report("{} is in a directory that is gone", name.text);
    } else if (range_of(directory->second.partitions(), name_hash(name.text)).shard !=
               shard_of_.at(name)) {
      report("{} is on the wrong shard", name.text);
    }
  }

  void check_links(InodeId id, const pb::Inode& inode) {
    const std::vector<InodeId>& parents = parents_[id];
    if (parents.empty()) report("{:x} has no name", raw(id));
    if (inode.links() != parents.size() || (S_ISDIR(inode.mode()) && parents.size() > 1)) {
      report("{:x} has {} links and {} names", raw(id), inode.links(), parents.size());
    }
    // A file that has had several names need not know where the last one is.
    const bool must_know = S_ISDIR(inode.mode()) || inode.parent() != 0;
    if (must_know && parents != std::vector{InodeId{inode.parent()}}) {
      report("{:x} has the wrong parent", raw(id));
    }
  }

  void check_ancestors(InodeId id) {
    std::set<InodeId> seen;
    for (InodeId above = id; above != root_inode; above = parents_[above].front()) {
      if (parents_[above].empty()) return report("{:x} is unreachable", raw(id));
      if (!seen.insert(above).second) return report("{:x} is in or below a loop", raw(id));
    }
  }

  // Takes the directory's partitions out of `partitions_`, which leaves the strays.
  void check_partitions(InodeId id, const pb::PartitionMap& map) {
    audit_.partitions[id] = map.ranges_size();
    if (map.ranges().empty() || map.ranges(0).first_hash() != 0) {
      report("the partitions of {:x} leave a gap", raw(id));
    }
    for (int index = 0; index < map.ranges_size(); ++index) {
      const HashRange range = range_at(map, index);
      const auto found = partitions_.extract({id, range.shard});
      if (!found) {
        report("{:x} lacks its partition on shard {}", raw(id), raw(range.shard));
        continue;
      }
      const pb::Partition& partition = found.mapped();
      const pb::Partition& counted = counted_[found.key()];
      if (partition.project() != inodes_.at(id).project()) {
        report("{:x} has the wrong project on shard {}", raw(id), raw(range.shard));
      }
      if (partition.first_hash() != range.first || partition.last_hash() != range.last) {
        report("{:x} has the wrong range on shard {}", raw(id), raw(range.shard));
      }
      if (partition.entries() != counted.entries() ||
          partition.subdirectories() != counted.subdirectories()) {
        report("{:x} has the wrong counts on shard {}", raw(id), raw(range.shard));
      }
    }
  }

  Audit audit_;
  std::map<InodeId, pb::Inode> inodes_;
  std::map<Place, pb::Partition> partitions_;
  std::map<Place, pb::Partition> counted_;
  std::map<Name, ShardId> shard_of_;
  std::map<InodeId, std::vector<InodeId>> parents_;
};

}  // namespace

bool has_work_left(std::span<const Records* const> shards) {
  return std::ranges::any_of(shards, [](const Records* records) {
    return std::ranges::any_of(
        *records, [](const auto& record) { return work_of(record.first.front()) != nullptr; });
  });
}

Audit audit(std::span<const Records* const> shards) { return Auditor().run(shards); }

}  // namespace weft::sim
