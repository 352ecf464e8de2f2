#include <set>

#include "tools/cli/plural.h"
#include "tools/doctor/rules.h"
#include "tools/doctor/tally.h"
#include "tools/doctor/wording.h"
#include "tools/paths/within.h"

namespace weft::doctor {
namespace {

// Fewer files, requests or changes than this are no habit.
constexpr uint64_t many = 50;
constexpr uint64_t least_turns = 10;

// A small file is read in a few small requests, and it is the file that is at fault.
constexpr uint64_t requests_per_small_file = 8;

// Twice what the stock layout keeps on one target.
constexpr uint64_t large_file = 8 * mib;

constexpr size_t most_files_named = 8;

std::string mean_size(const Load& load) {
  return format_rounded_size(load.bytes / std::max<uint64_t>(load.count, 1));
}

// The kernel cuts a large request that is not aligned into a large one and a tiny one.
bool is_habit(const Case& seen, const Load& tiny, const Load& all) {
  return 4 * tiny.count >= 3 * all.count &&
         tiny.count >= std::max(many, requests_per_small_file * seen.usage.small_opens) &&
         seen.share_of(tiny) >= 0.4;
}

std::string habit_of(const Case& seen, const Load& tiny, std::string_view what) {
  return fmt::format("{} {} of {} on average took {} of the wait.", tiny.count, what,
                     mean_size(tiny), percent(seen.share_of(tiny)));
}

// The deepest directory that has nearly all of the small files below it.
std::string_view home_of_small_files(const Usage& usage) {
  const auto opens_within = [&](std::string_view top) {
    uint64_t opens = 0;
    for (const auto& [path, use] : usage.directories)
      opens += lies_within(path, top) ? use.opens : 0;
    return opens;
  };
  const auto busiest = std::ranges::max_element(usage.directories, {},
                                                [](const auto& item) { return item.second.opens; });
  if (busiest == usage.directories.end()) return {};
  const uint64_t all = opens_within("");
  std::string_view top = busiest->first;
  while (!top.empty() && 10 * opens_within(top) < 9 * all) top = top.substr(0, top.rfind('/'));
  return top;
}

// Files that are read side by side keep all targets busy, even with a stripe each.
bool leaves_targets_idle(const Case& seen) {
  uint64_t all = 0;
  uint64_t most = 0;
  for (const auto& [name, use] : seen.usage.servers) {
    all += use.calls.bytes;
    most = std::max(most, use.calls.bytes);
  }
  return 4 * most >= 3 * all ||
         1.5 * seen.figures.waiting_threads <= static_cast<double>(seen.cluster.targets.size());
}

}  // namespace

Verdict hot_directory(const Case& seen) {
  const auto hottest = costliest(seen.usage.directories, 1);
  if (hottest.empty()) return std::nullopt;
  const DirectoryUse& directory = *hottest.front();
  const bool is_shared = directory.busy || directory.turns >= least_turns;
  if (directory.changes < many || 2 * directory.changes < directory.opens || !is_shared ||
      seen.share_of(directory.all) < 0.5) {
    return std::nullopt;
  }

  const std::string path = typed(directory.path);
  Diagnosis found{.cause = "hot_directory",
                  .summary = fmt::format("Many writers change one directory: {}.", path),
                  .evidence = {fmt::format(
                      "The job made or removed {} names there, and spent {} of its wait there.",
                      directory.changes, percent(seen.share_of(directory.all)))},
                  .advice = "Give each writer a directory of its own."};
  if (directory.busy) {
    found.evidence.emplace_back("Several nodes change it at once, so none may cache its names.");
  }
  if (directory.turns >= least_turns) {
    found.evidence.push_back(
        fmt::format("{} threads of this node took turns at it.", directory.changers.size()));
  }
  if (directory.shards == 1 && seen.cluster.shards > 1) {
    found.evidence.push_back(fmt::format("It lies on one of {} shards.", seen.cluster.shards));
    found.advice += " Or have it split over all shards at the next create:";
    found.commands = {"weft placement --split 16 " + path};
  } else {
    found.advice += " For example, in each process:";
    found.commands = {fmt::format(R"sh(mkdir -p {}/"$(hostname)-$$")sh", path)};
  }
  return found;
}

Verdict tiny_reads(const Case& seen) {
  const Load& cached = seen.evidence.waiting.cached_reads;
  Diagnosis found{.cause = "tiny_reads",
                  .summary = "The job reads in tiny pieces.",
                  .advice = "Read 1 MiB or more at a time, or in batches through libweft."};
  if (!is_habit(seen, seen.usage.tiny_reads, seen.usage.reads)) {
    const double share = seen.share_of(cached.time);
    if (share < 0.4 || cached.count < many || cached.bytes >= cached.count * tiny_request) {
      return std::nullopt;
    }
    found.evidence = {fmt::format("{} reads of {} on average took {} of the wait.", cached.count,
                                  mean_size(cached), percent(share)),
                      "The page cache answered them, so the cost is that of the system calls."};
    return found;
  }

  found.evidence = {habit_of(seen, seen.usage.tiny_reads, "reads")};
  std::string paths;
  bool direct = false;
  for (const FileUse* file : costliest(seen.usage.files, most_files_named)) {
    if (file->path.empty() || file->gone || file->reads.count < requests_per_small_file) continue;
    if (paths.empty()) {
      found.evidence.push_back(
          fmt::format("{} got {} of them.", typed(file->path), file->reads.count));
    }
    paths += " " + typed(file->path);
    direct |= file->direct;
  }
  if (paths.empty()) return found;
  if (seen.cluster.has_cache) {
    found.advice += " Or bring the files to this node's cache drive:";
    found.commands = {"weft dataset warm" + paths};
  } else {
    found.advice += fmt::format(" Or, if they fit its memory, {}bring the files to this node:",
                                direct ? "drop O_DIRECT and " : "");
    found.commands = {fmt::format("cat{} > /dev/null", paths)};
  }
  return found;
}

Verdict tiny_writes(const Case& seen) {
  if (!is_habit(seen, seen.usage.tiny_writes, seen.usage.writes)) return std::nullopt;
  return Diagnosis{.cause = "tiny_writes",
                   .summary = "The job writes in tiny pieces.",
                   .evidence = {habit_of(seen, seen.usage.tiny_writes, "writes")},
                   .advice = "Give its files a buffer of 1 MiB or more, and flush less often."};
}

Verdict tiny_files(const Case& seen) {
  const Usage& usage = seen.usage;
  const Load shallow{.count = usage.all.count - usage.deep.count,
                     .bytes = usage.all.bytes - usage.deep.bytes,
                     .time = usage.all.time - usage.deep.time};
  if (usage.small_opens < many || shallow.bytes >= usage.small_opens * small_file ||
      seen.share_of(shallow) < 0.5) {
    return std::nullopt;
  }

  const std::string_view top = home_of_small_files(usage);
  const std::string path = typed(seen.cluster.mount + std::string(top));
  Diagnosis found{
      .cause = "tiny_files",
      .summary = fmt::format("The job goes through many tiny files, below {}.", path),
      .evidence = {fmt::format("It opened {} small files, and the mount moved {} for each.",
                               usage.small_opens,
                               format_rounded_size(shallow.bytes / usage.small_opens)),
                   fmt::format("Each took {} operations, which made {} of the wait.",
                               shallow.count / usage.small_opens, percent(seen.share_of(shallow)))},
      .advice = "Pack them into large files, such as tar shards."};
  const bool is_changed = std::ranges::any_of(usage.directories, [top](const auto& item) {
    return item.second.changes > 0 && lies_within(item.first, top);
  });
  // Sealing is never advised for a whole mount, or for what the job writes to.
  if (top.empty() || is_changed || usage.writes.bytes > usage.reads.bytes) return found;
  found.advice += " Or make them read-only, so that this node keeps them after the first epoch:";
  found.commands = {"weft dataset seal " + path};
  if (seen.cluster.has_cache) found.commands.push_back("weft dataset warm " + path);
  return found;
}

Verdict single_stripe(const Case& seen) {
  if (seen.cluster.targets.size() < 2 || !leaves_targets_idle(seen)) return std::nullopt;
  // More stripes do nothing for reads that this node's caches answer.
  if (seen.usage.writes.count == 0 && seen.servers_share() < 0.05) return std::nullopt;
  Diagnosis found{.cause = "single_stripe", .summary = "A large file lies on one stripe."};
  Load narrow;
  std::string paths;
  std::set<std::string> written_in;
  for (const FileUse* file : costliest(seen.usage.files, Tally::max_entries)) {
    if (file->stripes != 1 || file->end < large_file) continue;
    narrow += file->reads;
    narrow += file->writes;
    if (found.evidence.size() == most_files_named) continue;
    found.evidence.push_back(
        fmt::format("{} has {} on one target.", typed(file->path), format_rounded_size(file->end)));
    if (!file->gone) paths += " " + typed(file->path);
    if (file->writes.count > 0) written_in.insert(file->path.substr(0, file->path.rfind('/')));
  }
  // A writer waits in its fsync or close too, so this goes by bytes.
  if (narrow.bytes == 0 || 2 * narrow.bytes < seen.usage.all.bytes) return std::nullopt;

  found.evidence.push_back(fmt::format(
      "That is {} of the job's bytes, while the cluster has {}.",
      percent(static_cast<double>(narrow.bytes) / static_cast<double>(seen.usage.all.bytes)),
      cli::counted(seen.cluster.targets.size(), "target")));
  found.advice = "Stripe over all targets:";
  if (!paths.empty()) found.commands.push_back("weft migrate -c -1" + paths);
  for (const std::string& directory : written_in) {
    found.commands.push_back("weft setstripe -c -1 " + typed(directory));
  }
  return found;
}

}  // namespace weft::doctor
