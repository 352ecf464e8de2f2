#pragma once

#include <gmock/gmock.h>

#include "meta/coordinator/admission.h"
#include "meta/coordinator/mending.h"

namespace weft {

// A target on each server, and two servers on each host.
class MapFixture : public testing::Test {
 protected:
  void join(uint32_t id, uint64_t incarnation = 1, uint64_t instance = 1) {
    ASSERT_TRUE(try_join(id, incarnation, instance));
  }

  Status try_join(uint32_t id, uint64_t incarnation, uint64_t instance) {
    pb::ServiceReport report;
    report.set_node(raw(node_id(Role::storage, id)));
    report.set_host(fmt::format("host{}", id / 2));
    pb::TargetReport& target = *report.add_targets();
    target.set_id(id);
    target.set_incarnation(incarnation);
    target.set_instance(instance);
    WEFT_ASSIGN(map_, with_server(map_, report));
    mend(map_, wishes_, conditions_);
    return {};
  }

  // As the primaries would.
  void heal() {
    for (auto& group : *map_.mutable_groups()) heal(*group.mutable_copies());
    for (auto& shard : *map_.mutable_shards()) heal(*shard.mutable_copies());
    mend(map_, wishes_, conditions_);
  }

  static void heal(pb::Copies& copies) {
    for (const auto action : {pb::CopiesEdit::INVITE, pb::CopiesEdit::HEALED}) {
      pb::CopiesEdit edit;
      edit.set_epoch(copies.epoch());
      edit.set_action(action);
      *edit.mutable_holders() = copies.homes();
      apply_edit(copies, edit, [](uint32_t) { return Condition::well; });
    }
  }

  void start(uint32_t targets) {
    wishes_.targets = targets;
    for (uint32_t id = 0; id < targets; ++id) join(id);
    heal();
  }

  void judge(std::map<uint32_t, Condition> targets) {
    conditions_.targets = std::move(targets);
    mend(map_, wishes_, conditions_);
  }

  [[nodiscard]] const pb::Copies& first() const { return map_.groups(0).copies(); }

  pb::ClusterMap map_;
  CopyWishes wishes_{.copies = 2};
  Conditions conditions_;
};

}  // namespace weft
