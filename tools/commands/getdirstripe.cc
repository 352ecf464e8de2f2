#include <sys/stat.h>

#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

void print_as_json(const std::string& path, const pb::PathInfo& info) {
  const auto& ranges = info.inode().partitions().ranges();
  Json::Array partitions;
  for (int i = 0; i < ranges.size(); ++i) {
    partitions.emplace_back(
        Json::Object{{"shard", ranges[i].shard()}, {"entries", info.partitions(i).entries()}});
  }
  cli::print_json(Json::Object{{"path", path},
                               {"count", ranges.size()},
                               {"index", ranges[0].shard()},
                               {"partitions", partitions}});
}

void print_as_text(const std::string& path, const pb::PathInfo& info) {
  const auto& ranges = info.inode().partitions().ranges();
  std::vector<std::vector<std::string>> rows{{"", "PARTITION", "SHARD", "ENTRIES"}};
  for (int i = 0; i < ranges.size(); ++i) {
    rows.push_back({"", std::to_string(i), std::to_string(ranges[i].shard()),
                    std::to_string(info.partitions(i).entries())});
  }
  cli::say("{}:", path);
  cli::print_table("<>>>", rows);
}

Status show(const cli::Arguments& arguments, const std::string& path) {
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  if (!S_ISDIR(info.inode().mode())) return fail(ENOTDIR, "{} is not a directory", path);
  const auto& ranges = info.inode().partitions().ranges();
  if (ranges.empty() || ranges.size() != info.partitions_size()) {
    return fail(EAGAIN, "{} changed while its shards were asked; try again", path);
  }

  const bool count = arguments.has("--mdt-count");
  const bool index = arguments.has("--mdt-index");
  if (arguments.has("--json")) {
    print_as_json(path, info);
  } else if (count && index) {
    cli::say("stripe_count:   {}\nstripe_offset:  {}", ranges.size(), ranges[0].shard());
  } else if (count) {
    cli::say("{}", ranges.size());
  } else if (index) {
    cli::say("{}", ranges[0].shard());
  } else {
    print_as_text(path, info);
  }
  return {};
}

Status run(const cli::Arguments& arguments) {
  return cli::for_each_operand(arguments, std::bind_front(show, std::cref(arguments)));
}

}  // namespace

cli::Command getdirstripe() {
  return {.name = "getdirstripe",
          .operands = "DIR...",
          .summary = "Show how a directory is split over the shards",
          .details = "Either -c or -i prints a bare number.",
          .flags = {{"-c,--mdt-count", "", "Print the number of partitions"},
                    {"-i,-m,--mdt-index", "", "Print the first partition's shard"},
                    cli::json_flag},
          .examples = {"weft getdirstripe images", "weft getdirstripe -c images"},
          .run = run};
}

}  // namespace weft::commands
