#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "common/config/quantity.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/units.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cli/progress.h"
#include "tools/cli/stripe_flags.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"
#include "tools/paths/control.h"
#include "tools/paths/migrator.h"

namespace weft::commands {
namespace {

using cli::Json;
using Clock = std::chrono::steady_clock;
using Progress = pb::MigrationProgress;

constexpr int attempts = 3;
constexpr uint64_t least_bandwidth = 4 * kib;
constexpr int64_t stock_stats_seconds = 5;

std::vector<cli::Flag> own_flags() {
  return {
      {"-r,--recursive", "", "Migrate every regular file below a directory"},
      {"-W,--bandwidth", "RATE", "Copy at most this much a second; a bare number is MiB"},
      {"-b,--block", "", "Start a file again if it changes, twice at most; the default"},
      {"-n,--non-block", "", "Give a file up as soon as it changes"},
      {"-D,--non-direct", "", "No effect: the copy never passes the page cache"},
      {"-v,--verbose", "", "Print a line for each file"},
      {"--stats", "", "Print progress lines on standard error"},
      {"--stats-interval", "SECONDS", "The same, this often instead of every 5 s"},
      cli::json_flag,
  };
}

Result<uint64_t> parse_bandwidth(const std::string& text) {
  const bool bare = !text.empty() && text.find_first_not_of("0123456789. ") == std::string::npos;
  WEFT_ASSIGN(const uint64_t rate, parse_size(bare ? text + "M" : text));
  if (rate != 0 && rate < least_bandwidth)
    return fail(EINVAL, "the least is 4K, and 0 is no limit");
  return rate;
}

// Nothing if no flag is about the layout.
Result<std::optional<pb::LayoutSpec>> layout_wanted(cli::Arguments arguments) {
  const std::vector<cli::Flag> others = own_flags();
  std::erase_if(arguments.flags, [&others](const cli::Arguments::Given& given) {
    return std::ranges::any_of(
        others, [&given](const cli::Flag& flag) { return flag.names.ends_with(given.key); });
  });
  if (arguments.flags.empty()) return std::nullopt;
  WEFT_ASSIGN(pb::LayoutSpec layout, cli::layout_from(arguments));
  return layout;
}

// What the user sees of each file, and of them all.
class Report {
 public:
  Report(const cli::Arguments& arguments, std::optional<Duration> stats_interval)
      : as_json_(arguments.has("--json")),
        verbose_(arguments.has("--verbose")),
        stats_interval_(stats_interval) {}

  void progress(const std::string& path, const Progress& so_far) {
    const std::string figures = fmt::format(
        "{} done; {} of {}", cli::counted(migrated_ + skipped_ + failed_, "file"),
        format_rounded_size(so_far.copied_bytes()), format_rounded_size(so_far.total_bytes()));
    if (!stats_interval_) {
      line_.show(figures);  // A path could wrap, and then not be erased.
    } else if (Clock::now() >= next_stats_) {
      // These lines were asked for, so they start at once and stay, on a terminal too.
      next_stats_ = Clock::now() + *stats_interval_;
      std::fputs((figures + " of " + cli::printable(path) + "\n").c_str(), stderr);
    }
  }

  void outcome(const std::string& path, const Result<Progress>& result) {
    const bool moved = result && result->state() == Progress::MIGRATED;
    const uint64_t bytes = moved ? result->copied_bytes() : 0;
    ++(moved ? migrated_ : result ? skipped_ : failed_);
    bytes_ += bytes;
    if (!result || as_json_ || verbose_) line_.erase();
    if (!result) {
      cli::warn(
          cli::printable(fmt::format("cannot migrate {}: {}", path, result.error().message())));
    }
    if (as_json_) {
      const char* word = moved ? "migrated" : result ? "skipped" : "failed";
      cli::print_json(Json::Object{{"path", path},
                                   {"result", word},
                                   {"copied_bytes", bytes},
                                   {"cause", result ? Json() : Json(result.error().message())}});
    } else if (verbose_ && result) {
      cli::say("{}: {}", cli::printable(path),
               moved ? "migrated " + format_rounded_size(bytes) : "has the layout already");
    }
    std::fflush(stdout);
  }

  Status finish() {
    line_.erase();
    if (!as_json_) {
      cli::say("Migrated {} ({}); {} had the layout already{}.", cli::counted(migrated_, "file"),
               format_rounded_size(bytes_), skipped_,
               failed_ == 0 ? "" : fmt::format("; {} failed", failed_));
    }
    if (failed_ > 0) return fail(cli::already_reported);
    return {};
  }

 private:
  bool as_json_;
  bool verbose_;
  std::optional<Duration> stats_interval_;
  Clock::time_point next_stats_;
  cli::ProgressLine line_;
  uint64_t migrated_ = 0;
  uint64_t skipped_ = 0;
  uint64_t failed_ = 0;
  uint64_t bytes_ = 0;
};

// Finds the files that an operand stands for, and migrates each.
struct Walk {
  Status operand(const std::string& path) {
    struct stat found{};
    if (::stat(path.c_str(), &found) != 0) return fail(errno);
    WEFT_TRY(mount_info_of(path));
    // The mount cannot tell that it is reached through a read-only bind.
    struct statvfs volume{};
    if (::statvfs(path.c_str(), &volume) != 0) return fail(errno);
    if ((volume.f_flag & ST_RDONLY) != 0) return fail(EROFS);
    if (S_ISDIR(found.st_mode)) {
      if (!recursive) return fail(EISDIR, "it is a directory; -r migrates the files below it");
      return tree(path, found.st_dev);
    }
    if (!S_ISREG(found.st_mode)) return fail(EINVAL, "it is not a regular file");
    WEFT_ASSIGN(const std::string real, resolve_path(path));
    WEFT_ASSIGN(const pb::LayoutSpec wanted, layout_in(parent_of(real)));
    return file(path, wanted, 0);
  }

  // It follows no symlink, enters no other mount, and passes over what is removed meanwhile.
  Status tree(const std::string& path, dev_t device) {
    WEFT_ASSIGN(const pb::LayoutSpec wanted, layout_in(path));
    std::error_code error;
    for (std::filesystem::directory_iterator next(path, error), end; !error && next != end;
         next.increment(error)) {
      const std::string below = next->path();
      struct stat found{};
      Status done;
      if (::lstat(below.c_str(), &found) != 0) {
        done = fail(errno);
      } else if (found.st_dev == device && S_ISDIR(found.st_mode)) {
        done = tree(below, device);
      } else if (found.st_dev == device && S_ISREG(found.st_mode)) {
        done = file(below, wanted, O_NOFOLLOW);
      }
      if (done || done.failed_with(ENOENT) || done.failed_with(ESTALE)) continue;
      report.outcome(below, fail(done.error()));
      if (done.failed_with(ENOTCONN)) break;  // The mount has died.
    }
    if (error) return fail(error.value());
    return {};
  }

  Status file(const std::string& path, const pb::LayoutSpec& wanted, int flags) {
    const Descriptor fd(::open(path.c_str(), flags | O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (!fd) return fail(errno);
    const auto watch = [&](const Progress& so_far) { report.progress(path, so_far); };
    WEFT_ASSIGN(const Progress done, migrator.migrate(fd.get(), wanted, watch));
    report.outcome(path, done);
    return {};
  }

  [[nodiscard]] Result<pb::LayoutSpec> layout_in(const std::string& directory) const {
    if (layout) return placed_as_in(directory, *layout);
    WEFT_ASSIGN(const pb::PathInfo info, path_info_of(directory));
    return info.inode().default_layout();
  }

  std::optional<pb::LayoutSpec> layout;
  bool recursive = false;
  Migrator migrator;
  Report report;
};

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto layout, layout_wanted(arguments));
  if (arguments.has("--block") && arguments.has("--non-block")) {
    return fail(cli::bad_usage, "-b and -n contradict each other");
  }
  WEFT_ASSIGN(
      const uint64_t rate,
      cli::for_flag("--bandwidth", parse_bandwidth(arguments.value("--bandwidth").value_or("0"))));
  WEFT_ASSIGN(const auto seconds, arguments.integer("--stats-interval", 1, 24h / 1s));
  std::optional<Duration> interval;
  if (seconds || arguments.has("--stats")) interval = seconds.value_or(stock_stats_seconds) * 1s;

  Walk walk{.layout = layout,
            .recursive = arguments.has("--recursive"),
            .migrator = Migrator({.bytes_per_second = rate,
                                  .attempts = arguments.has("--non-block") ? 1 : attempts,
                                  .inherited = !layout}),
            .report = Report(arguments, interval)};
  for (const std::string& path : arguments.operands) {
    if (const Status done = walk.operand(path); !done)
      walk.report.outcome(path, fail(done.error()));
  }
  return walk.report.finish();
}

}  // namespace

cli::Command migrate() {
  std::vector<cli::Flag> flags = cli::stripe_flags();
  std::erase_if(flags, [](const cli::Flag& flag) { return flag.names.ends_with("--delete"); });
  std::ranges::copy(own_flags(), std::back_inserter(flags));
  return {
      .name = "migrate",
      .operands = "PATH...",
      .summary = "Give files another layout, while they are in use",
      .details =
          "The layout flags are those of setstripe. With none, each file gets its directory's\n"
          "default. A file keeps its inode, times and holes. One that has the layout already\n"
          "is skipped, so a command that was stopped goes on when it is run again.",
      .flags = std::move(flags),
      .examples = {"weft migrate -c -1 -S 4M model.bin",
                   "weft migrate -r -p archive -W 200M checkpoints", "weft migrate -r datasets"},
      .run = run};
}

}  // namespace weft::commands
