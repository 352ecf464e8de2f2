#include <filesystem>

#include "common/cluster/ids.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

// Like mkdir -p, except that it makes nothing off a Weft mount.
Status make_with_parents(const std::string& path, const pb::DirectorySpec& spread) {
  Status status = make_spread_directory(path, spread);
  if (const std::string parent = parent_of(path); status.failed_with(ENOENT) && parent != path) {
    WEFT_TRY(make_with_parents(parent, pb::DirectorySpec()));
    status = make_spread_directory(path, spread);
  }
  std::error_code ignored;
  if (!status && std::filesystem::is_directory(path, ignored) && mount_info_of(path)) return {};
  return status;
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto count, arguments.integer("--mdt-count", -1, max_shards));
  WEFT_ASSIGN(const auto first, arguments.integer("--mdt-index", -1, max_shards - 1));
  pb::DirectorySpec spread;
  spread.set_count(static_cast<int32_t>(count.value_or(0)));
  if (first >= 0) spread.set_first_shard(*first);

  const auto make = arguments.has("--parents") ? make_with_parents : make_spread_directory;
  return cli::for_each_operand(arguments,
                               [&](const std::string& path) { return make(path, spread); });
}

}  // namespace

cli::Command mkdir() {
  return {.name = "mkdir",
          .operands = "DIR...",
          .summary = "Make a directory on chosen shards",
          .details =
              "A directory that grows large is split over all shards by itself. This splits\n"
              "it from the start, or says where it begins.",
          .flags = {{"-c,--mdt-count,--count", "N", "Shards to split it over; -1 is all"},
                    {"-i,--mdt-index,--index", "N", "The first shard; -1 lets Weft choose"},
                    {"-p,--parents", "", "Make missing parents, and accept an existing DIR"}},
          .examples = {"weft mkdir -c -1 images", "weft mkdir -p -c 2 -i 1 runs/7/logs"},
          .run = run};
}

}  // namespace weft::commands
