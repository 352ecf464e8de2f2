#include <fcntl.h>
#include <sys/stat.h>

#include "common/config/quantity.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/host/signals.h"
#include "tools/trace/recorder.h"

namespace weft::commands {
namespace {

Result<trace::Limits> limits_of(const cli::Arguments& arguments) {
  trace::Limits limits{.stopped = [] { return !check_signals(); }};
  WEFT_ASSIGN(limits.records, arguments.integer("--count", 1, INT64_MAX));
  if (const auto time = arguments.value("--duration")) {
    WEFT_ASSIGN(limits.time, cli::for_flag("--duration", parse_duration(*time)));
  }
  return limits;
}

std::optional<uint64_t> inode_on(dev_t device, int descriptor) {
  struct stat file{};
  if (::fstat(descriptor, &file) != 0 || file.st_dev != device) return std::nullopt;
  return file.st_ino;
}

Status run(const cli::Arguments& arguments) {
  const std::string& path = arguments.operands[0];
  WEFT_ASSIGN(const trace::Limits limits, limits_of(arguments));
  WEFT_ASSIGN(const auto sample, arguments.integer("--sample", 1, 1'000'000));
  struct stat mount{};  // Before the trace is on, which would show it.
  if (::stat(path.c_str(), &mount) != 0) return fail_errno(path);
  WEFT_ASSIGN(trace::Tap tap,
              trace::Tap::open(path, {.sample = static_cast<uint32_t>(sample.value_or(1)),
                                      .calls = arguments.has("--calls")}));
  Descriptor file;
  if (const auto name = arguments.value("--output")) {
    // It may name other users' files.
    file = Descriptor(::open(name->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    if (!file) return fail_errno("cannot create " + *name);
  }
  const int output = file ? file.get() : STDOUT_FILENO;

  catch_signals({.caught_once = {SIGINT, SIGTERM}, .caught_always = {}});
  cli::warn(fmt::format("tracing the mount of {}; Ctrl-C ends it", cli::printable(path)));
  WEFT_ASSIGN(const trace::Tally tally,
              trace::record_lines(tap, output, inode_on(mount.st_dev, output), limits));
  cli::warn(fmt::format("{} recorded, {} dropped{}", tally.records, tally.dropped,
                        tally.dropped > 0 ? "; try --sample, or a faster output" : ""));
  return {};
}

}  // namespace

cli::Command trace() {
  return {
      .name = "trace",
      .operands = "PATH",
      .summary = "Record a mount's operations as JSON lines",
      .details =
          "PATH is anywhere on the mount. Each line has the time, job, operation, file, range,\n"
          "server and result, and the time in the client, the network, the server's queue, the\n"
          "disk and metadata. Root sees all operations, and other users their own. The trace\n"
          "is on while this command runs. If that falls behind, records are dropped and counted.",
      .flags = {{"-o,--output", "FILE", "Write to this file, and not to standard output"},
                {"--sample", "N", "Keep one record in N, by chance"},
                {"--calls", "", "Also record each call to a server"},
                {"--duration", "TIME", "Stop after this long, such as 30s"},
                {"--count", "N", "Stop after this many records"},
                {"--json", "", "Print JSON lines, as it does anyway"}},
      .examples = {"weft trace /mnt/weft --duration 30s -o train.jsonl",
                   "weft trace /mnt/weft --sample 100 --calls",
                   "weft trace . | jq 'select(.duration_ns > 1e7)'"},
      .run = run};
}

}  // namespace weft::commands
