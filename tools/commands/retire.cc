#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/reshaper.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using cli::Json;

std::vector<uint32_t> newly_lost(const ClusterMap& before, const ClusterMap& after) {
  std::vector<uint32_t> groups;
  for (const auto& group : after.message().groups()) {
    if (group.lost() && !before.is_lost(GroupId{group.id()})) groups.push_back(group.id());
  }
  return groups;
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto reshaper, Reshaper::open(arguments));
  WEFT_ASSIGN(pb::ReshapeRequest request, reshaper->selection(pb::ClusterMap::RETIRED));
  request.set_accept_data_loss(arguments.has("--accept-data-loss"));
  const ClusterMap before = reshaper->cluster().map;
  WEFT_TRY(reshaper->send(request));

  const ClusterMap& map = reshaper->cluster().map;
  const std::vector<uint32_t> lost = newly_lost(before, map);
  if (arguments.has("--json")) {
    cli::print_json(Json::Object{{"targets", Json::list(request.targets())},
                                 {"metas", Json::list(request.metas())},
                                 {"lost_groups", Json::list(lost)}});
    return {};
  }
  for (const uint32_t id : request.targets()) cli::say("Target {} is retired.", id);
  for (const uint32_t id : request.metas()) {
    const uint32_t shard = map.server(node_id(Role::meta, id))->shard();
    cli::say("Meta {} is retired. Servers left for shard {}: {}.", id, shard,
             map.copies_of(ShardId{shard})->homes_size());
  }
  if (!lost.empty()) {
    cli::say(R"({} groups are lost, and their bytes give EIO. "weft fsck" lists the files.)",
             lost.size());
  }
  cli::say("Take what is retired out of the config, and stop or restart its server.");
  return {};
}

}  // namespace

cli::Command retire() {
  return {.name = "retire",
          .operands = "[PATH]",
          .summary = "Take a drained or dead target or server out of the cluster for good",
          .details =
              "PATH is on a mount, or is a cluster's folder. Copies that a dead target had are\n"
              "rebuilt on others at once. Its directory is never admitted again.",
          .flags = {{"--target", "N", "This target. These three may be repeated"},
                    {"--storage", "N", "Every target of this storage server"},
                    {"--meta", "N", "This metadata server"},
                    {"--accept-data-loss", "", "Give up the bytes that only a dead target had"},
                    cluster_flag,
                    cli::json_flag},
          .examples = {"weft retire /mnt/weft --storage 3",
                       "weft retire /mnt/weft --target 7 --accept-data-loss"},
          .run = run};
}

}  // namespace weft::commands
