#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "common/cluster/ids.h"
#include "meta/admin.pb.h"

namespace weft::check {

// Something that is wrong. docs/recovery.md lists the kinds.
struct Finding {
  struct Step {
    ShardId shard{};
    pb::Repair repair;
  };

  // The repair to fill in.
  pb::Repair& repair_at(ShardId where) { return steps.emplace_back(Step{.shard = where}).repair; }

  // Equal for what two checks find of the same fault.
  [[nodiscard]] auto subject() const { return std::tuple(kind, inode, name, shard, number); }

  std::string_view kind;
  InodeId inode{};  // What it is about, if anything. For a name, its directory.
  std::string name;
  ShardId shard{};
  uint64_t number = 0;  // Of data or a transaction.
  std::string detail;

  std::vector<Step> steps;  // None if it cannot be repaired.
  std::vector<std::string> paths;
  bool repaired = false;
  std::string obstacle;  // Why a repair failed.
};

using Findings = std::vector<Finding>;

}  // namespace weft::check
