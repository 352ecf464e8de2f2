#include "tools/cli/output.h"
#include "tools/cluster/reshaper.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

// A plan without one of them would have to be undone once it is back.
Status check_all_serve(const Survey& cluster) {
  for (const ServiceState& service : cluster.services) {
    if (role_of(service.node) != Role::storage || service.state == ServiceState::State::up ||
        cluster.map.duty_of(service.node) != pb::ClusterMap::SERVING) {
      continue;
    }
    return fail(EHOSTUNREACH, "{} is {}; bring it back, or drain or retire it, and then rebalance",
                name_of(service.node), name_of(service.state));
  }
  return {};
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto reshaper, Reshaper::open(arguments));
  const bool cancel = arguments.has("--cancel");
  pb::ReshapeRequest request;
  request.set_call_off(cancel);
  if (!cancel) WEFT_TRY(check_all_serve(reshaper->cluster()));
  WEFT_ASSIGN(const Holdings holdings,
              reshaper->measure([cancel](const pb::Copies& /*copies*/) { return !cancel; }));
  const ClusterMap& map = reshaper->cluster().map;
  const Moves moves = cancel ? Moves() : plan_rebalance(map.message(), holdings);
  request.mutable_moves()->Add(moves.begin(), moves.end());

  WEFT_ASSIGN(const bool ended, reshaper->carry_out(request, holdings));
  const auto undone = std::ranges::count_if(moves, [&map](const auto& move) {
    return !std::ranges::is_permutation(map.copies_of(GroupId{move.group()})->homes(), move.to());
  });
  if (ended && undone > 0) {
    return fail(ECANCELED,
                "{} of {} moves were cancelled, or called off since their target filled up or "
                "failed; run it again to plan anew",
                undone, moves.size());
  }
  reshaper->report(ended);
  if (moves.empty() && !arguments.has("--json") && (ended || !cancel))
    cli::say("{}", cancel ? "No rebalance is under way any more."
                          : "No further move would make the targets more even.");
  return {};
}

}  // namespace

cli::Command rebalance() {
  return {.name = "rebalance",
          .operands = "[PATH]",
          .summary = "Move data until the targets are equally full",
          .details =
              "PATH is on a mount, or is a cluster's folder. Jobs go on meanwhile. The servers\n"
              "do the moving, and go on if this command is stopped; run it again to follow them.",
          .flags = {rate_flag,
                    dry_run_flag,
                    no_wait_flag,
                    {"--cancel", "", "Call off the moves that have not ended, except a drain's"},
                    cluster_flag,
                    cli::json_flag},
          .examples = {"weft rebalance /mnt/weft", "weft rebalance /mnt/weft --rate 50M --no-wait"},
          .run = run};
}

}  // namespace weft::commands
