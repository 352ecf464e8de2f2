#include "tools/check/name_check.h"

#include "meta/admin/admin.h"
#include "meta/store/keys.h"

namespace weft::check {

namespace key = meta::key;

void NameCheck::add_inode(const pb::Inode& inode) {
  const InodeId id{inode.id()};
  nodes_.push_back({.id = id,
                    .parent = InodeId{inode.parent()},
                    .links = inode.links(),
                    .type = inode.mode() & S_IFMT});
  pb::LogHead& counted = totals_.at(raw(home_of(id))).counted;
  counted.set_inodes(counted.inodes() + 1);
  if (!S_ISDIR(inode.mode())) return;

  counted.set_directories(counted.directories() + 1);
  Directory& directory = directories_[id];
  directory.sound = meta::is_sound(inode.partitions(), home_of(id), totals_.size());
  directory.map = directory.sound ? inode.partitions() : spread_over(std::array{home_of(id)});
}

void NameCheck::add_damaged_inode(InodeId id) { nodes_.push_back({.id = id}); }

void NameCheck::add_head(ShardId shard, pb::LogHead head) {
  totals_.at(raw(shard)).stored = std::move(head);
}

void NameCheck::add_orphan(InodeId id) {
  if (Node* node = find(id)) node->orphan = true;
}

void NameCheck::add_partition(ShardId shard, InodeId directory,
                              std::optional<pb::Partition> partition) {
  Part& part = parts_[{directory, shard}];
  part.damaged = !partition;
  part.stored = std::move(partition);
}

NameCheck::Node* NameCheck::find(InodeId id) {
  const auto found = std::ranges::lower_bound(nodes_, id, {}, &Node::id);
  return found != nodes_.end() && found->id == id ? &*found : nullptr;
}

Finding& NameCheck::report(std::string_view kind, InodeId inode, std::string detail) {
  return findings_.emplace_back(Finding{.kind = kind, .inode = inode, .detail = std::move(detail)});
}

// The repair puts the name where it belongs, with the type `keep_as`, or else removes it.
Finding& NameCheck::report(std::string_view kind, const Entry& entry, uint32_t keep_as,
                           std::string detail) {
  Finding& finding = report(kind, InodeId{key_number(entry.key, 0)}, std::move(detail));
  finding.name = key::name_in(entry.key);
  finding.shard = entry.shard;
  auto& repair = *finding.repair_at(entry.shard).mutable_mend_entry();
  repair.set_key(entry.key);
  repair.set_value(entry.value);
  repair.set_type(keep_as);
  return finding;
}

// Its new parent is left to whoever makes the repair.
void NameCheck::report_lost(Finding& finding, const Node& node) {
  auto& repair = *finding.repair_at(home_of(node.id)).mutable_set_links();
  repair.set_inode(raw(node.id));
  repair.set_found_links(node.links);
  repair.set_found_parent(raw(node.parent));
  repair.set_links(1);
  repair.set_name(std::to_string(raw(node.id)));
}

void NameCheck::add_entry(ShardId shard, std::string_view key, std::string_view value) {
  const Entry entry{shard, std::string(key), std::string(value)};
  const InodeId in{key_number(key, 0)};
  const std::string_view name = key::name_in(key);
  const pb::Entry stored = parse_record<pb::Entry>(value).value_or(pb::Entry());
  pb::LogHead& counted = totals_.at(raw(shard)).counted;
  counted.set_entries(counted.entries() + 1);
  Part& part = parts_[{in, shard}];
  ++part.entries;
  part.subdirectories += uint64_t{S_ISDIR(stored.type())};

  Node* node = find(InodeId{stored.inode()});
  const Node* parent = find(in);
  if (node == nullptr) {
    report("dangling_name", entry, 0, fmt::format("there is no inode {}", stored.inode()));
    return;
  }
  if (parent != nullptr && parent->type == 0) {
    count_name(*node, entry);
    return;
  }
  if (parent == nullptr || !S_ISDIR(parent->type) || parent->is_deleted()) {
    report("stray_name", entry, 0, "its directory is gone");
    return;
  }
  if (!check_name(name)) {
    report("stray_name", entry, 0, "no file may have such a name");
    return;
  }
  if (!count_name(*node, entry)) return;

  const uint32_t type = node->type == 0 ? stored.type() : node->type;
  const ShardId owner = range_of(directories_.at(in).map, name_hash(name)).shard;
  if (owner != shard || key != key::entry(in, name)) {
    report("misplaced_name", entry, type, "it is not stored where a lookup goes");
  } else if (stored.type() != type) {
    report("wrong_type", entry, type, "the name and the inode disagree on the type of file");
  }
}

// A directory keeps one name: the first in its parent, or else the first. Says if this one counts.
bool NameCheck::count_name(Node& node, const Entry& entry) {
  const InodeId in{key_number(entry.key, 0)};
  if (!S_ISDIR(node.type)) {
    ++node.names;
    node.named_in = in;
    return true;
  }
  Entry& kept = directories_.at(node.id).name;
  const bool wins = node.id != root_inode &&
                    (node.names == 0 || (in == node.parent && node.named_in != node.parent));
  if (!wins || node.names > 0) {
    report("extra_name", wins ? kept : entry, 0, "the directory has another name");
  }
  if (!wins) return false;
  kept = entry;
  node.names = 1;
  node.named_in = in;
  return true;
}

void NameCheck::finish() {
  if (find(root_inode) == nullptr) report("damaged_record", root_inode, "the root is missing");
  check_loops();
  for (const Node& node : nodes_) {
    if (node.type != 0) check_links(node);
  }
  for (const auto& [id, directory] : directories_) {
    if (!find(id)->is_deleted()) check_partitions(id, directory);
  }
  for (const auto& [place, part] : parts_) {
    const auto [id, shard] = place;
    const Node* node = find(id);
    if (!part.stored || (node != nullptr && node->type == 0)) continue;
    Finding& finding =
        report("partition", id, fmt::format("shard {} has a stray partition", raw(shard)));
    finding.shard = shard;
    auto& repair = *finding.repair_at(shard).mutable_mend_partition();
    repair.set_directory(raw(id));
    *repair.mutable_found() = *part.stored;
  }
  for (uint32_t shard = 0; shard < totals_.size(); ++shard) {
    check_totals(ShardId{shard}, totals_[shard]);
  }
}

void NameCheck::check_links(const Node& node) {
  const bool is_root = node.id == root_inode;
  const uint32_t names = is_root ? 1 : node.names;
  if (names == 0) {
    if (!node.is_deleted()) report_lost(report("unnamed", node.id, "no name leads to it"), node);
    return;
  }
  // A file that has had several names need not know where the last one is.
  InodeId parent = is_root ? root_inode : node.named_in;
  if (!S_ISDIR(node.type) && (names > 1 || node.parent != parent)) parent = {};
  if (node.links == names && node.parent == parent) return;

  Finding& finding =
      node.links != names
          ? report("link_count", node.id,
                   fmt::format("its link count is {}, and should be {}", node.links, names))
          : report("wrong_parent", node.id,
                   fmt::format("it takes inode {} for its parent", raw(node.parent)));
  auto& repair = *finding.repair_at(home_of(node.id)).mutable_set_links();
  repair.set_inode(raw(node.id));
  repair.set_found_links(node.links);
  repair.set_found_parent(raw(node.parent));
  repair.set_links(names);
  repair.set_parent(raw(parent));
}

// Any other way up ends at the root, or at something that is reported by itself.
void NameCheck::check_loops() {
  uint32_t walk = 0;
  for (auto start = directories_.begin(); start != directories_.end(); ++start) {
    ++walk;
    auto at = start;
    while (at != directories_.end() && at->second.walk == 0) {
      at->second.walk = walk;
      at = directories_.find(find(at->first)->named_in);
    }
    if (at == directories_.end() || at->second.walk != walk) continue;

    Node& node = *find(at->first);
    Finding& finding = report("loop", at->second.name, 0, "the directory lies below itself");
    report_lost(finding, node);
    node.links = node.names;  // That repair sets both.
    node.parent = node.named_in;
  }
}

// Takes the directory's own out of `parts_`, which leaves the strays.
void NameCheck::check_partitions(InodeId id, const Directory& directory) {
  if (!directory.sound) {
    report("partition_map", id, "its partition map makes no sense")
        .repair_at(home_of(id))
        .set_gather_directory(raw(id));
  }
  for (int index = 0; index < directory.map.ranges_size(); ++index) {
    const HashRange range = range_at(directory.map, index);
    const Part part = parts_[{id, range.shard}];
    parts_.erase({id, range.shard});
    const pb::Partition stored = part.stored.value_or(pb::Partition());
    std::string fault;
    if (!part.stored) {
      fault = "is missing";
    } else if (stored.first_hash() != range.first || stored.last_hash() != range.last ||
               InodeId{stored.directory()} != id) {
      fault = "covers the wrong names";
    } else if (stored.entries() != part.entries || stored.subdirectories() != part.subdirectories) {
      fault = fmt::format("counts {} names and {} directories, and has {} and {}", stored.entries(),
                          stored.subdirectories(), part.entries, part.subdirectories);
    }
    if (fault.empty() || part.damaged) continue;

    Finding& finding = report("partition", id,
                              fmt::format("its partition on shard {} {}", raw(range.shard), fault));
    finding.shard = range.shard;
    auto& repair = *finding.repair_at(range.shard).mutable_mend_partition();
    repair.set_directory(raw(id));
    if (part.stored) *repair.mutable_found() = stored;
    pb::Partition& wanted = *repair.mutable_wanted();
    wanted.set_first_hash(range.first);
    wanted.set_last_hash(range.last);
    wanted.set_entries(part.entries);
    wanted.set_subdirectories(part.subdirectories);
  }
}

void NameCheck::check_totals(ShardId shard, const Totals& totals) {
  const auto is_unknown = [shard](const Node& node) {
    return node.type == 0 && home_of(node.id) == shard;
  };
  if (!totals.stored) return;
  const pb::LogHead& stored = *totals.stored;
  const pb::LogHead& counted = totals.counted;
  pb::Repair::AddToTotals more;
  more.set_entries(static_cast<int64_t>(counted.entries() - stored.entries()));
  more.set_inodes(static_cast<int64_t>(counted.inodes() - stored.inodes()));
  more.set_directories(static_cast<int64_t>(counted.directories() - stored.directories()));
  if (more.ByteSizeLong() == 0 || std::ranges::any_of(nodes_, is_unknown)) return;

  Finding& finding = report(
      "totals", {},
      fmt::format("shard {} counts {} names, {} inodes and {} directories, and has {}, {} and {}",
                  raw(shard), stored.entries(), stored.inodes(), stored.directories(),
                  counted.entries(), counted.inodes(), counted.directories()));
  finding.shard = shard;
  *finding.repair_at(shard).mutable_add_to_totals() = more;
}

}  // namespace weft::check
