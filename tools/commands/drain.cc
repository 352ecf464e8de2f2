#include "meta/coordinator/reshaping.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cluster/reshaper.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

// A move is called off if its new home fills up or fails, and is then planned anew.
constexpr int max_plans = 3;

bool involves_any(const pb::Copies& copies, const auto& ids) {
  return std::ranges::any_of(ids, [&copies](uint32_t id) { return involves(copies, id); });
}

// Says whether the moves have ended.
Result<bool> plan_and_move(Reshaper& reshaper, pb::ReshapeRequest request) {
  const bool draining = request.duty() == pb::ClusterMap::DRAINING;
  WEFT_ASSIGN(const pb::ClusterMap marked, reshaped(reshaper.cluster().map.message(), request));
  if (!draining || request.targets().empty()) return reshaper.carry_out(std::move(request), {});

  WEFT_ASSIGN(const Holdings holdings, reshaper.measure([&request](const pb::Copies& copies) {
    return involves_any(copies, request.targets());
  }));
  WEFT_ASSIGN(const Moves moves, plan_drain(marked, holdings));
  request.mutable_moves()->Add(moves.begin(), moves.end());
  return reshaper.carry_out(std::move(request), holdings);
}

Status check_not_cancelled(const ClusterMap& map, const pb::ReshapeRequest& request) {
  const auto serves = [&map](auto id) { return map.duty_of(id) == pb::ClusterMap::SERVING; };
  if (std::ranges::any_of(request.targets(), serves, [](uint32_t id) { return TargetId{id}; }) ||
      std::ranges::any_of(request.metas(), serves,
                          [](uint32_t id) { return node_id(Role::meta, id); })) {
    return fail(ECANCELED, "the drain was cancelled");
  }
  return {};
}

Result<bool> move_everything(Reshaper& reshaper, const pb::ReshapeRequest& request) {
  for (int plan = 0; plan < max_plans; ++plan) {
    WEFT_ASSIGN(const bool ended, plan_and_move(reshaper, request));
    if (!ended || request.duty() != pb::ClusterMap::DRAINING) return ended;
    const ClusterMap& map = reshaper.cluster().map;
    WEFT_TRY(check_not_cancelled(map, request));
    if (std::ranges::none_of(map.message().groups(), [&request](const auto& group) {
          return involves_any(group.copies(), request.targets());
        })) {
      return true;
    }
  }
  return fail(ENOSPC, R"(the other targets keep filling up or failing; see "weft df")");
}

void print_outcome(const ClusterMap& map, const pb::ReshapeRequest& request) {
  const bool drained = request.duty() == pb::ClusterMap::DRAINING;
  for (const uint32_t id : request.targets())
    cli::say("Target {} {}.", id, drained ? "is drained" : "serves again");
  for (const uint32_t id : request.metas()) {
    const uint32_t shard = map.server(node_id(Role::meta, id))->shard();
    const int copies = map.copies_of(ShardId{shard})->members_size();
    cli::say("Meta {} {}, and shard {} has {}.", id, drained ? "is drained" : "serves again", shard,
             cli::counted(copies, "copy", "copies"));
  }
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto reshaper, Reshaper::open(arguments));
  WEFT_ASSIGN(const pb::ReshapeRequest request,
              reshaper->selection(arguments.has("--cancel") ? pb::ClusterMap::SERVING
                                                            : pb::ClusterMap::DRAINING));
  WEFT_ASSIGN(const bool ended, move_everything(*reshaper, request));
  reshaper->report(ended);
  if (ended && !arguments.has("--json")) print_outcome(reshaper->cluster().map, request);
  return {};
}

}  // namespace

cli::Command drain() {
  return {
      .name = "drain",
      .operands = "[PATH]",
      .summary = "Move everything off a target, a storage server or a metadata server",
      .details =
          "PATH is on a mount, or is a cluster's folder. Jobs go on meanwhile. The servers\n"
          "do the moving, and go on if this command is stopped; run it again to follow them.\n"
          "A metadata server leaves its shard to that shard's other servers.\n"
          "\"weft retire\" then takes what was drained out of the cluster.",
      .flags = {{"--target", "N", "This target. These three may be repeated"},
                {"--storage", "N", "Every target of this storage server"},
                {"--meta", "N", "This metadata server"},
                rate_flag,
                dry_run_flag,
                no_wait_flag,
                {"--cancel", "", "Let it serve again. What has moved stays where it is"},
                cluster_flag,
                cli::json_flag},
      .examples = {"weft drain /mnt/weft --storage 3", "weft drain /mnt/weft --target 7 --rate 50M",
                   "weft drain /mnt/weft --meta 0 --cancel"},
      .run = run};
}

}  // namespace weft::commands
