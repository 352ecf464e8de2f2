#include "meta/coordinator/move_plan.h"

#include <cmath>
#include <optional>
#include <set>

#include "meta/coordinator/mending.h"
#include "meta/coordinator/sorted_lists.h"

namespace weft {
namespace {

// Two targets are even if they differ by no more than this part of the mean.
constexpr double tolerance = 0.04;

// A move that nearly turns the difference between two targets around is not worth its bytes.
constexpr double largest_step = 0.9;

// This part of a target stays free for what is written during the moves.
constexpr double headroom = 0.02;

struct Group {
  const pb::ClusterMap::Group* entry = nullptr;
  std::vector<uint32_t> homes;
  double bytes = 0;
  std::vector<uint64_t> largest;
};

struct Target {
  [[nodiscard]] double fill() const { return bytes / capacity; }

  const pb::ClusterMap::Target* entry = nullptr;
  std::string host;
  std::optional<uint64_t> filesystem;  // If it can be given groups.
  double capacity = 1;
  double bytes = 0;
  std::set<uint32_t> groups;
  std::multiset<uint64_t> files;
};

class Planner {
 public:
  Planner(const pb::ClusterMap& map, const Holdings& holdings);

  Status drain();
  void rebalance();
  [[nodiscard]] Moves moves() const;

 private:
  void add(Target& target, const Group& group);
  void move(Group& group, Target& from, Target& to);
  Status find_home(Group& group, Target& from);
  bool relieve(Target& from);
  Group* choose_group(const Target& from, const Target& to);

  [[nodiscard]] bool may_hold(const Group& group, const Target& from, const Target& to) const;
  [[nodiscard]] bool has_room(const Group& group, const Target& to) const;
  [[nodiscard]] bool shares_host(const Group& group, const Target& from, const Target& to) const;
  [[nodiscard]] double excess(const Target& target) const {
    return target.bytes - (mean_fill_ * target.capacity);
  }

  std::map<uint32_t, Group> groups_;
  std::map<uint32_t, Target> targets_;
  std::vector<Target*> open_;              // Those that can be given groups.
  std::map<uint64_t, double> free_bytes_;  // By filesystem.
  double mean_fill_ = 0;                   // Once the others have been drained.
};

bool shares_files(const Group& group, const Target& to) {
  return std::ranges::any_of(group.largest, [&to](uint64_t id) { return to.files.contains(id); });
}

Planner::Planner(const pb::ClusterMap& map, const Holdings& holdings) {
  for (const auto& entry : map.targets()) {
    Target& target = targets_[entry.id()];
    target.entry = &entry;
    const auto* server = find_in(map.servers(), entry.node(), &pb::ClusterMap::Server::node);
    if (server != nullptr) target.host = server->host();
    const auto space = holdings.targets.find(entry.id());
    if (space == holdings.targets.end() || !can_take(entry, "")) continue;
    target.filesystem = space->second.filesystem;
    free_bytes_[*target.filesystem] = static_cast<double>(space->second.free_bytes);
    open_.push_back(&target);
  }
  for (const auto& entry : map.groups()) {
    Group& group = groups_[entry.id()];
    group.entry = &entry;
    group.homes.assign(entry.copies().homes().begin(), entry.copies().homes().end());
    if (const auto held = holdings.groups.find(entry.id()); held != holdings.groups.end()) {
      group.bytes = static_cast<double>(held->second.bytes);
      group.largest = held->second.largest;
    }
    for (const uint32_t home : group.homes) add(targets_.at(home), group);
  }

  // Targets on one filesystem have equal shares of it.
  std::map<uint64_t, double> sizes = free_bytes_;
  std::map<uint64_t, int> sharers;
  for (const Target* target : open_) {
    sizes[*target->filesystem] += target->bytes;
    ++sharers[*target->filesystem];
  }
  double capacity = 0;
  for (Target* target : open_) {
    target->capacity = std::max(sizes[*target->filesystem] / sharers[*target->filesystem], 1.0);
    capacity += target->capacity;
  }
  for (const auto& [id, target] : targets_) {
    if (target.filesystem || target.entry->duty() == pb::ClusterMap::DRAINING)
      mean_fill_ += target.bytes / std::max(capacity, 1.0);
  }
}

void Planner::add(Target& target, const Group& group) {
  target.bytes += group.bytes;
  target.groups.insert(group.entry->id());
  target.files.insert(group.largest.begin(), group.largest.end());
}

// The space that it leaves comes back only later, so it is not counted on.
void Planner::move(Group& group, Target& from, Target& to) {
  *std::ranges::find(group.homes, from.entry->id()) = to.entry->id();
  from.bytes -= group.bytes;
  from.groups.erase(group.entry->id());
  for (const uint64_t id : group.largest) from.files.erase(from.files.find(id));
  add(to, group);
  if (to.filesystem != from.filesystem) free_bytes_[*to.filesystem] -= group.bytes;
}

bool Planner::may_hold(const Group& group, const Target& from, const Target& to) const {
  return can_take(*to.entry, group.entry->pool()) &&
         std::ranges::none_of(group.homes, [&](uint32_t home) {
           return home != from.entry->id() && targets_.at(home).entry->node() == to.entry->node();
         });
}

bool Planner::has_room(const Group& group, const Target& to) const {
  const double spare = group.bytes > 0 ? headroom * to.capacity : 0;
  return free_bytes_.at(*to.filesystem) > group.bytes + spare;
}

// With one of the group's other homes.
bool Planner::shares_host(const Group& group, const Target& from, const Target& to) const {
  return std::ranges::any_of(group.homes, [&](uint32_t home) {
    return home != from.entry->id() && targets_.at(home).host == to.host;
  });
}

Status Planner::drain() {
  std::vector<std::pair<Group*, Target*>> copies;
  for (auto& [id, target] : targets_) {
    if (target.entry->duty() != pb::ClusterMap::DRAINING) continue;
    for (const uint32_t group : target.groups) copies.emplace_back(&groups_.at(group), &target);
  }
  // The small ones then fill the gaps.
  std::ranges::sort(copies, std::greater(), [](const auto& copy) {
    return std::tuple(copy.first->bytes, copy.first->entry->id(), copy.second->entry->id());
  });
  for (const auto& [group, from] : copies) WEFT_TRY(find_home(*group, *from));
  return {};
}

Status Planner::find_home(Group& group, Target& from) {
  std::vector<Target*> candidates = open_;
  std::erase_if(candidates, [&](const Target* to) { return !may_hold(group, from, *to); });
  const std::string& pool = group.entry->pool();
  const std::string others = "no other target" + (pool.empty() ? "" : " in pool " + pool);
  if (candidates.empty()) {
    return fail(ENOSPC, "target {} cannot be drained: {} is up{}; add one first", from.entry->id(),
                others, group.homes.size() > 1 ? ", on a server without a copy of its groups" : "");
  }
  std::erase_if(candidates, [&](const Target* to) { return !has_room(group, *to); });
  if (candidates.empty()) {
    return fail(ENOSPC, "target {} cannot be drained: {} has room for the {:.0f} bytes of group {}",
                from.entry->id(), others, group.bytes, group.entry->id());
  }
  // An empty group weighs nothing yet, so those are spread by number.
  const auto cost = [&](const Target* to) {
    const double fill = (to->bytes + group.bytes) / to->capacity;
    const bool overfull = group.bytes > 0 && fill > mean_fill_ * (1 + tolerance);
    return std::tuple(shares_host(group, from, *to), overfull ? fill : 0, shares_files(group, *to),
                      group.bytes > 0 ? fill : static_cast<double>(to->groups.size()));
  };
  move(group, from, *std::ranges::min(candidates, {}, cost));
  return {};
}

// Each move lowers the sum of the squared fills, so this ends.
void Planner::rebalance() {
  for (bool moved = true; moved;) {
    moved = false;
    for (std::vector<Target*> left = open_; !left.empty();) {
      const auto fullest = std::ranges::max_element(left, {}, &Target::fill);
      if (relieve(**fullest)) {
        moved = true;
      } else {
        left.erase(fullest);
      }
    }
  }
}

// Moves one group to the emptiest target that can take any. Says whether there was one.
bool Planner::relieve(Target& from) {
  std::ranges::sort(open_, {},
                    [](const Target* each) { return std::pair(each->fill(), each->entry->id()); });
  for (Target* to : open_) {
    if (from.fill() - to->fill() <= tolerance * mean_fill_) break;
    if (Group* group = choose_group(from, *to)) {
      move(*group, from, *to);
      return true;
    }
  }
  return false;
}

Group* Planner::choose_group(const Target& from, const Target& to) {
  // Moving this much would leave the two as uneven as they are.
  const double gap = 2 * (from.fill() - to.fill()) / ((1 / from.capacity) + (1 / to.capacity));
  // Bytes that take either past the mean would be moved in vain, or twice.
  const double needed = std::min(excess(from), -excess(to));
  const double ideal = needed > 0 ? needed : gap / 2;
  const double negligible = gap / (4 * static_cast<double>(from.groups.size()));

  std::vector<Group*> candidates;
  for (const uint32_t id : from.groups) {
    Group& group = groups_.at(id);
    if (group.bytes > negligible && group.bytes < largest_step * gap && may_hold(group, from, to) &&
        has_room(group, to) && (!shares_host(group, from, to) || shares_host(group, from, from))) {
      candidates.push_back(&group);
    }
  }
  if (candidates.empty()) return nullptr;
  return std::ranges::min(candidates, {}, [&](const Group* group) {
    return std::tuple(group->bytes > ideal, shares_files(*group, to),
                      std::abs(group->bytes - ideal));
  });
}

Moves Planner::moves() const {
  Moves moves;
  for (const auto& [id, group] : groups_) {
    const auto& old = group.entry->copies().homes();
    if (std::ranges::is_permutation(group.homes, old)) continue;
    pb::ReshapeRequest::Move& each = moves.emplace_back();
    each.set_group(id);
    *each.mutable_from() = old;
    each.mutable_to()->Add(group.homes.begin(), group.homes.end());
  }
  return moves;
}

}  // namespace

Result<Moves> plan_drain(const pb::ClusterMap& map, const Holdings& holdings) {
  Planner planner(map, holdings);
  WEFT_TRY(planner.drain());
  return planner.moves();
}

Moves plan_rebalance(const pb::ClusterMap& map, const Holdings& holdings) {
  Planner planner(map, holdings);
  planner.rebalance();
  return planner.moves();
}

}  // namespace weft
