#include <map>

#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

std::string cache_trouble(const pb::MountInfo& info, const pb::CacheStats& cache) {
  return info.cache_trouble().empty() ? cache.trouble() : info.cache_trouble();
}

Json cache_json(const pb::MountInfo& info, const pb::CacheStats& cache) {
  if (info.cache_dir().empty()) return {};
  const std::string trouble = cache_trouble(info, cache);
  return Json::Object{{"dir", info.cache_dir()},
                      {"size_bytes", cache.size_bytes()},
                      {"used_bytes", cache.used_bytes()},
                      {"entries", cache.entries()},
                      {"hits", cache.hits()},
                      {"hit_bytes", cache.hit_bytes()},
                      {"misses", cache.misses()},
                      {"miss_bytes", cache.miss_bytes()},
                      {"errors", cache.errors()},
                      {"trouble", trouble.empty() ? Json() : Json(trouble)}};
}

void print_cache(const pb::MountInfo& info, const pb::CacheStats& cache) {
  if (info.cache_dir().empty()) return;
  cli::say("Its cache in {} holds {} of {}.", cli::printable(info.cache_dir()),
           format_rounded_size(cache.used_bytes()), format_rounded_size(cache.size_bytes()));
  if (const std::string trouble = cache_trouble(info, cache); !trouble.empty()) {
    cli::say("It is in trouble: {}.", cli::printable(trouble));
  }
  cli::say("Hits: {} ({}). Misses: {} ({}). Errors: {}.\n", cache.hits(),
           format_rounded_size(cache.hit_bytes()), cache.misses(),
           format_rounded_size(cache.miss_bytes()), cache.errors());
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const pb::MountInfo info, mount_info_of(arguments.operands[0]));
  WEFT_ASSIGN(const pb::MountStats figures, mount_stats_of(arguments.operands[0]));
  if (arguments.has("--json")) {
    cli::print_json(
        Json::Object{{"calls", Json::counts(figures.calls())},
                     {"cache", cache_json(info, figures.cache())},
                     {"metadata_cache_bytes", figures.metadata_cache_bytes()},
                     {"metrics", info.metrics().empty() ? Json() : Json(info.metrics())},
                     {"pid", info.pid()}});
    return {};
  }

  cli::say("Process {} serves this mount. Its metadata cache holds {}.\n", info.pid(),
           format_rounded_size(figures.metadata_cache_bytes()));
  if (!info.metrics().empty()) cli::say("It serves metrics at {}.\n", info.metrics());
  print_cache(info, figures.cache());
  const std::map<std::string, uint64_t> calls(figures.calls().begin(), figures.calls().end());
  std::vector<std::vector<std::string>> rows{{"METHOD", "CALLS"}};
  for (const auto& [method, count] : calls) rows.push_back({method, std::to_string(count)});
  cli::print_table("<>", rows);
  return {};
}

}  // namespace

cli::Command stats() {
  return {.name = "stats",
          .operands = "PATH",
          .summary = "Show the calls that a mount has made to servers",
          .details = "The counts run from the time of mounting. PATH is anywhere on the mount.",
          .flags = {cli::json_flag},
          .examples = {"weft stats /mnt/weft", "weft stats . --json"},
          .run = run};
}

}  // namespace weft::commands
