#include <sys/stat.h>

#include "meta/placement/policies.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/split.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

// It has only the fields that flags give.
Result<pb::Placement> change_from(const cli::Arguments& arguments) {
  pb::Placement change;
  if (const auto name = arguments.value("--data")) {
    WEFT_TRY(cli::for_flag("--data", meta::data_policy(*name)));
    change.set_data(*name);
  }
  if (const auto name = arguments.value("--directories")) {
    WEFT_TRY(cli::for_flag("--directories", meta::directory_policy(*name)));
    change.set_directories(*name);
  }
  if (const auto text = arguments.value("--split")) {
    WEFT_ASSIGN(const uint32_t names, cli::for_flag("--split", parse_split(*text)));
    change.set_split_entries(names);
  }
  WEFT_ASSIGN(const auto seed, arguments.integer("--seed", 0, INT64_MAX));
  if (seed) change.set_seed(*seed);
  return change;
}

void print(const std::string& path, const pb::Placement& rules, bool as_json) {
  const auto name_of = [](const std::string& name, const auto& all) {
    return name.empty() ? std::string(all.front().name) : name;
  };
  const std::string data = name_of(rules.data(), meta::data_policies());
  const std::string directories = name_of(rules.directories(), meta::directory_policies());
  const uint32_t names = rules.split_entries();
  const bool counted = names != 0 && names != meta::never_split;
  const char* word = names == 0 ? "default" : "never";
  if (as_json) {
    cli::print_json(Json::Object{{"path", path},
                                 {"data", data},
                                 {"seed", rules.seed()},
                                 {"directories", directories},
                                 {"split", counted ? Json(names) : Json(word)}});
    return;
  }
  cli::say("{}: data {}, seed {}, directories {}, split {}", cli::printable(path),
           cli::printable(data), rules.seed(), cli::printable(directories),
           counted ? std::to_string(names) : word);
}

Status apply(const pb::Placement& change, bool as_json, const std::string& path) {
  struct stat found{};
  if (::stat(path.c_str(), &found) != 0) return fail_errno(cli::printable(path));
  if (!S_ISDIR(found.st_mode)) return fail(ENOTDIR, "{} is not a directory", cli::printable(path));
  if (change.ByteSizeLong() > 0) {
    pb::LayoutSpec spec;
    *spec.mutable_placement() = change;
    WEFT_TRY(set_layout(path, spec));
  }
  WEFT_ASSIGN(const pb::PathInfo info, path_info_of(path));
  print(path, info.inode().default_layout().placement(), as_json);
  return {};
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const pb::Placement change, change_from(arguments));
  return cli::for_each_operand(arguments, [&](const std::string& path) {
    return apply(change, arguments.has("--json"), path);
  });
}

std::string names_of(const auto& policies) {
  std::string names;
  for (const auto& each : policies) names.append(names.empty() ? "" : ", ").append(each.name);
  return names;
}

}  // namespace

cli::Command placement() {
  static const std::string details = fmt::format(
      "They apply to what is made from now on, and new subdirectories inherit them.\n"
      "What no flag names stays as it is. The first of each kind is the default.\n\n"
      "Data policies: {}\nDirectory policies: {}",
      names_of(meta::data_policies()), names_of(meta::directory_policies()));
  return {.name = "placement",
          .operands = "DIR...",
          .summary = "Show or set a directory's placement policies",
          .details = details,
          .flags = {{"--data", "NAME", "How new files get their targets"},
                    {"--seed", "N", "For the data policies that draw lots"},
                    {"--directories", "NAME", "How new subdirectories get their shard"},
                    {"--split", "N", "Names past which it is split; or never, or default"},
                    cli::json_flag},
          .examples = {"weft placement runs", "weft placement --data random --seed 7 runs",
                       "weft placement --directories parent --split never src"},
          .run = run};
}

}  // namespace weft::commands
