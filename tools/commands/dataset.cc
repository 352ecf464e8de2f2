#include <algorithm>
#include <array>
#include <thread>

#include "common/config/quantity.h"
#include "common/proto/seal_methods.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cli/progress.h"
#include "tools/commands/commands.h"
#include "tools/commands/dataset_warm.h"
#include "tools/paths/sealer.h"

namespace weft::commands {
namespace {

using cli::Json;
using Clock = std::chrono::steady_clock;
using Wish = pb::SealWish;

constexpr const char* stock_cache_time = "20s";
constexpr Duration log_interval = 5s;
constexpr Duration countdown_interval = 100ms;

Result<uint32_t> parse_cache_time(const std::string& text) {
  WEFT_ASSIGN(const Duration time, parse_duration(text));
  if (time > max_seal_cache_seconds * 1s || time % 1s != 0s) {
    return fail(EINVAL, "it is in whole seconds, up to {}",
                format_duration(max_seal_cache_seconds * 1s));
  }
  return static_cast<uint32_t>(time / 1s);
}

std::string size_of(const SealCensus& tree) {
  return fmt::format("{} ({}) in {}", cli::counted(tree.files, "file"),
                     format_rounded_size(tree.bytes),
                     cli::counted(tree.directories, "directory", "directories"));
}

std::string state_of(const SealCensus& tree) {
  if (tree.sealed == 0) return tree.unsealing == 0 ? "unsealed" : "unsealing";
  const bool whole = tree.sealed == tree.files + tree.directories && tree.failed == 0;
  return whole ? "sealed" : "partly sealed";
}

void print(const std::string& path, const SealCensus& tree, bool as_json) {
  if (!as_json) {
    cli::say("{} is {}: {}", cli::printable(path), state_of(tree), size_of(tree));
    return;
  }
  cli::print_json(Json::Object{{"path", path},
                               {"state", state_of(tree)},
                               {"files", tree.files},
                               {"directories", tree.directories},
                               {"bytes", tree.bytes},
                               {"sealed", tree.sealed},
                               {"unsealing", tree.unsealing},
                               {"failed", tree.failed}});
}

void await_kernels(SealCensus& tree, cli::ProgressLine& line) {
  while (Clock::now() < tree.changeable_at) {
    const auto left = std::chrono::ceil<std::chrono::seconds>(tree.changeable_at - Clock::now());
    line.show(fmt::format("Waiting {} s for the nodes' caches to run out", left.count()));
    std::this_thread::sleep_for(countdown_interval);
  }
  tree.unsealing = 0;
}

// All trees are walked first, so that unsealing waits only once.
template <Wish::Action action>
Status walk_each(const cli::Arguments& arguments) {
  if (arguments.operands.size() == 1) return fail(cli::bad_usage, "name a directory");
  const std::string cache_time = arguments.value("--cache-time").value_or(stock_cache_time);
  WEFT_ASSIGN(const uint32_t seconds, cli::for_flag("--cache-time", parse_cache_time(cache_time)));
  Wish wish;
  wish.set_action(action);
  wish.set_cache_seconds(seconds);

  cli::ProgressLine line(log_interval);
  bool failed = false;
  const SealWatcher watcher{
      .progress = [&line](const SealCensus& so_far) { line.show(size_of(so_far) + " so far"); },
      .failure =
          [&](const std::string& path, const Error& error) {
            failed = true;
            line.erase();
            const std::string verb = action == Wish::COUNT ? "examine" : arguments.operands[0];
            cli::warn(cli::printable(fmt::format("cannot {} {}: {}", verb, path, error.message())));
          }};
  std::vector<std::pair<std::string, SealCensus>> trees;
  for (const std::string& path : std::span(arguments.operands).subspan(1)) {
    if (const auto tree = walk_seals(path, wish, watcher)) {
      trees.emplace_back(path, *tree);
    } else {
      watcher.failure(path, tree.error());
    }
  }
  for (auto& [path, tree] : trees) {
    if (action == Wish::UNSEAL) await_kernels(tree, line);
    line.erase();
    print(path, tree, arguments.has("--json"));
  }
  if (failed) return fail(cli::already_reported);
  return {};
}

struct Action {
  std::string_view name;
  Status (*run)(const cli::Arguments&);  // The name is the first operand.
};

constexpr std::array actions{Action{.name = "seal", .run = walk_each<Wish::SEAL>},
                             Action{.name = "unseal", .run = walk_each<Wish::UNSEAL>},
                             Action{.name = "status", .run = walk_each<Wish::COUNT>},
                             Action{.name = "warm", .run = warm_dataset}};

Status run(const cli::Arguments& arguments) {
  for (const auto& [flag, action] :
       {std::pair{"--cache-time", "seal"}, {"--list", "warm"}, {"--jobs", "warm"}}) {
    if (arguments.has(flag) && arguments.operands[0] != action) {
      return fail(cli::bad_usage, "{} is for {}", flag, action);
    }
  }
  for (const Action& action : actions) {
    if (action.name == arguments.operands[0]) return action.run(arguments);
  }
  return fail(cli::bad_usage, R"(say "seal DIR", "unseal DIR", "status DIR" or "warm DIR")");
}

}  // namespace

cli::Command dataset() {
  return {
      .name = "dataset",
      .operands = "ACTION [PATH]...",
      .summary = "Seal a tree so that nodes may cache all of it, or warm this node's cache",
      .details =
          "\"seal\" makes all below DIR immutable, for root too. \"unseal\" takes that back, and\n"
          "waits for the cache time. Both are for the owner or root, and finish their work\n"
          "when they are run again. \"status\" says how much of a tree is sealed.\n"
          "\"warm\" fills the mount's cache drive with the files, in order.",
      .flags = {{"--cache-time", "DURATION",
                 "For seal: how long kernels answer without asking (default: 20s)"},
                warm_list_flag,
                warm_jobs_flag,
                cli::json_flag},
      .examples = {"weft dataset seal /mnt/weft/imagenet",
                   "weft dataset seal --cache-time 10min /mnt/weft/imagenet",
                   "weft dataset status /mnt/weft/imagenet",
                   "weft dataset unseal /mnt/weft/imagenet",
                   "weft dataset warm --list epoch-1.txt"},
      .run = run};
}

}  // namespace weft::commands
