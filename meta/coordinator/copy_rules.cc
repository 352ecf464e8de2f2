#include "meta/coordinator/copy_rules.h"

namespace weft {
namespace {

using Ids = google::protobuf::RepeatedField<uint32_t>;

void erase(Ids& ids, uint32_t id) {
  ids.erase(std::remove(ids.begin(), ids.end(), id), ids.end());  // NOLINT(modernize-use-ranges)
}

// Writes that were under way may have reached only some of the members.
void start_epoch(pb::Copies& copies) {
  copies.set_epoch(copies.epoch() + 1);
  copies.set_compared(is_alone(copies));
}

bool another_is_well(const pb::Copies& copies, uint32_t holder, const ConditionOf& condition) {
  return std::ranges::any_of(copies.members(), [&](uint32_t member) {
    return member != holder && condition(member) == Condition::well;
  });
}

bool can_go(const pb::Copies& copies, uint32_t holder, const ConditionOf& condition) {
  return lists(copies.joining(), holder) || another_is_well(copies, holder, condition);
}

}  // namespace

pb::Copies first_copy(uint32_t holder) {
  pb::Copies copies;
  copies.set_epoch(1);
  copies.set_wanted(1);
  copies.add_homes(holder);
  copies.add_members(holder);
  copies.set_compared(true);
  return copies;
}

void note_restart(pb::Copies& copies, uint32_t holder) {
  if (!takes_writes(copies, holder)) return;
  if (lists(copies.members(), holder) && !lists(copies.restarted(), holder)) {
    copies.add_restarted(holder);
  }
  if (is_alone(copies)) return;
  const Ids before = copies.members();
  std::ranges::sort(*copies.mutable_members(), {}, [&](uint32_t member) {
    const bool restarted = lists(copies.restarted(), member);
    const Ids& order = restarted ? copies.homes() : before;
    return std::pair(restarted, std::ranges::find(order, member) - order.begin());
  });
  start_epoch(copies);
}

bool remove_holder(pb::Copies& copies, uint32_t holder) {
  if (!takes_writes(copies, holder)) return true;
  if (copies.members_size() == 1 && copies.members(0) == holder) return false;
  erase(*copies.mutable_members(), holder);
  erase(*copies.mutable_joining(), holder);
  erase(*copies.mutable_restarted(), holder);
  start_epoch(copies);
  return true;
}

void drop_failed(pb::Copies& copies, const ConditionOf& condition) {
  for (const uint32_t holder : holders_of(copies)) {
    if (condition(holder) >= Condition::down && can_go(copies, holder, condition)) {
      remove_holder(copies, holder);
    }
  }
}

void drop_surplus(pb::Copies& copies, const ConditionOf& condition) {
  const bool complete =
      copies.compared() && std::ranges::all_of(copies.homes(), [&](uint32_t home) {
        return lists(copies.members(), home) && condition(home) == Condition::well;
      });
  for (const uint32_t holder : holders_of(copies)) {
    if (!lists(copies.homes(), holder) && (complete || lists(copies.joining(), holder))) {
      remove_holder(copies, holder);
    }
  }
}

void call_off_move(pb::Copies& copies) {
  const auto is_member = [&copies](uint32_t home) { return lists(copies.members(), home); };
  if (is_moving(copies) && !std::ranges::all_of(copies.homes(), is_member)) {
    *copies.mutable_homes() = copies.members();
  }
}

void remove_home(pb::Copies& copies, uint32_t holder) {
  erase(*copies.mutable_homes(), holder);
  if (copies.homes().empty()) *copies.mutable_homes() = copies.members();
}

void hand_back(pb::Copies& copies, const ConditionOf& condition) {
  Ids& members = *copies.mutable_members();
  const auto first = std::ranges::find(members, copies.homes(0));
  if (!copies.compared() || first == members.begin() || first == members.end() ||
      condition(*first) != Condition::well) {
    return;
  }
  std::rotate(members.begin(), first, first + 1);
  start_epoch(copies);
}

void apply_edit(pb::Copies& copies, const pb::CopiesEdit& edit, const ConditionOf& condition) {
  if (edit.epoch() != copies.epoch()) return;
  if (edit.action() == pb::CopiesEdit::HEALED) {
    copies.mutable_members()->MergeFrom(copies.joining());
    copies.clear_joining();
    copies.clear_restarted();
    copies.set_compared(true);
    return;
  }
  for (const uint32_t holder : edit.holders()) {
    if (edit.action() == pb::CopiesEdit::DROP) {
      if (can_go(copies, holder, condition)) remove_holder(copies, holder);
    } else if (lists(copies.homes(), holder) && !takes_writes(copies, holder)) {
      copies.add_joining(holder);
    }
  }
  if (copies.epoch() == edit.epoch()) start_epoch(copies);
}

}  // namespace weft
