#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <iostream>

#include "tools/cli/output.h"
#include "tools/cli/progress.h"
#include "tools/commands/commands.h"
#include "tools/host/signals.h"
#include "tools/replay/player.h"

namespace weft::commands {
namespace {

Result<replay::Manner> choose_manner(const cli::Arguments& arguments) {
  replay::Manner manner{.direct = arguments.has("--direct")};
  WEFT_ASSIGN(const auto threads, arguments.integer("--threads", 1, 1024));
  manner.most_threads = threads.value_or(manner.most_threads);
  const std::string speed = arguments.value("--speed").value_or("1");
  char* end = nullptr;
  manner.speed = std::strtod(speed.c_str(), &end);
  if (speed == "max") {
    manner.speed.reset();
  } else if (*end != '\0' || !(*manner.speed >= 0.001 && *manner.speed <= 1e6)) {
    return fail(cli::bad_usage,
                R"(--speed: "{}" is neither max nor a number from 0.001 to 1000000)",
                cli::printable(speed));
  }
  return manner;
}

// How many files may be open at once. The rest is for the copies that flushes make, and our own.
int claim_descriptors(size_t threads) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const int allowed = std::min<rlim_t>(limit.rlim_cur, 1 << 16);
  return std::max(allowed - static_cast<int>(threads) - 32, (allowed / 4) + 1);
}

Result<replay::Script> load(const std::string& path, int slots) {
  const bool piped = path == "-";
  const std::string name = piped ? "standard input" : cli::printable(path);
  std::ifstream file;
  if (piped) {
    std::ios::sync_with_stdio(false);  // Or it reads a byte at a time.
  } else {
    file.open(path);
    file.peek();  // A directory opens, and fails here.
    if (!file.is_open() || file.bad()) return fail_errno("cannot read " + name);
  }
  Result<replay::Script> script = replay::Script::compile(piped ? std::cin : file, slots);
  if (!script) return fail(script.error().code, "{}: {}", name, script.error().message());
  return script;
}

Result<replay::Results> prepare_and_play(replay::Script& script, const replay::Stage& stage,
                                         const replay::Manner& manner) {
  const replay::Plan& plan = script.plan();
  cli::ProgressLine progress;
  WEFT_TRY(stage.furnish(plan.props, [&](size_t made) {
    progress.show(fmt::format("Prepared {} of {} files", made, plan.props.size()));
    return check_signals();
  }));
  const std::string pace =
      manner.speed && plan.first_time
          ? fmt::format(", due over {:.0f} s", in_seconds(plan.span()) / *manner.speed)
          : "";
  return play(script, stage, manner, [&](uint64_t played) {
    progress.show(fmt::format("Played {} of {} operations{}", played, plan.operations, pace));
    return check_signals();
  });
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const replay::Manner manner, choose_manner(arguments));
  const std::string& directory = arguments.operands[1];
  if (directory.empty()) return fail(cli::bad_usage, "DIR is empty");
  // Better now than after reading a long trace.
  if (::access((directory + "/.").c_str(), W_OK) != 0) {
    return fail_errno("cannot write in " + cli::printable(directory));
  }
  std::signal(SIGXFSZ, SIG_IGN);  // Or `ulimit -f` would end us with the files still there.
  WEFT_ASSIGN(replay::Script script,
              load(arguments.operands[0], claim_descriptors(manner.most_threads)));

  catch_signals();
  ::umask(0);  // A trace has the modes that its files got.
  WEFT_ASSIGN(const replay::Stage stage, replay::Stage::make_in(directory));
  const Result<replay::Results> results = prepare_and_play(script, stage, manner);
  const bool keep = results && arguments.has("--keep");
  if (results) {
    const replay::Report report{
        .script = script,
        .results = *results,
        .speed = manner.speed,
        .kept_directory = keep ? std::optional(stage.path()) : std::nullopt};
    arguments.has("--json") ? cli::print_json(as_json(report)) : print_report(report);
  }
  const Status cleared = stage.clear(keep);
  if (!cleared) cli::warn(cleared.error().message());
  WEFT_TRY(results);
  if (results->failed > 0) {
    return fail(EIO, "{} of the trace's successes failed in the replay", results->failed);
  }
  return cleared ? Status() : fail(cli::already_reported);
}

}  // namespace

cli::Command replay() {
  return {
      .name = "replay",
      .operands = "TRACE DIR",
      .summary = "Play a trace against any filesystem",
      .details =
          "TRACE is a file from \"weft trace\", or - for standard input. The replay works in a "
          "new\n"
          "directory within DIR, first makes the files that the trace found there, and removes\n"
          "it all at the end. It fails if an operation does that succeeded in the trace.",
      .flags = {{"--speed", "X", "X times the trace's pace, or max for no pauses (1)"},
                {"--threads", "N", "The most threads; the trace's share them beyond that (256)"},
                {"--direct", "", "Use O_DIRECT, so that no read finds a cached page"},
                {"--keep", "", "Leave the files, and say where"},
                cli::json_flag},
      .examples = {"weft replay job.jsonl /mnt/weft",
                   "weft replay --speed max --json job.jsonl /lustre/scratch",
                   "zcat job.jsonl.gz | weft replay --keep - /tmp"},
      .run = run};
}

}  // namespace weft::commands
