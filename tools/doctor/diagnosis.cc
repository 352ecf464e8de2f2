#include "tools/cli/plural.h"
#include "tools/doctor/rules.h"
#include "tools/doctor/wording.h"

namespace weft::doctor {
namespace {

Verdict cleared(const Case& seen) {
  if (seen.figures.wait_share >= least_wait_share) return std::nullopt;
  Diagnosis found{.cause = not_storage,
                  .summary = seen.evidence.uses_libweft
                                 ? "Storage is not the problem, as far as the mount can see."
                                 : "Storage is not the problem.",
                  .advice = "Look at the job's own computing, decoding and communication."};
  if (seen.usage.all.count == 0) {
    found.evidence.emplace_back("The job asked nothing of a Weft mount.");
    return found;
  }
  found.evidence.push_back(fmt::format("Its {} held it up for {} of the time.",
                                       cli::counted(seen.usage.all.count, "operation"),
                                       percent(seen.figures.wait_share)));
  const Waiting& waiting = seen.evidence.waiting;
  const double hidden =
      in_seconds(waiting.total) - (waiting.share * waiting.threads * seen.figures.seconds);
  if (hidden >= least_wait_share * seen.figures.seconds) {
    found.evidence.push_back(
        fmt::format("Its workers waited {:.1f} s more, while their parent computed.", hidden));
  }
  return found;
}

Verdict busy_node(const Case& seen) {
  const double share = seen.share_of(seen.evidence.waiting.starved);
  if (share < 0.5) return std::nullopt;
  return Diagnosis{
      .cause = "busy_node",
      .summary = "This node's cores are overloaded.",
      .evidence = {fmt::format("For {} of the wait the job was ready to go on, and had no core.",
                               percent(share))},
      .advice = "Run fewer workers, or give the job more cores. To see what takes them:",
      .commands = {"ps -eo pcpu,pid,user,comm --sort=-pcpu | head"}};
}

Diagnosis no_single_cause(const Case& seen) {
  const uint64_t transfers = seen.usage.reads.count + seen.usage.writes.count;
  const auto part = std::ranges::max_element(seen.figures.split);
  return {
      .cause = "mixed",
      .summary = "The job waits on storage, and no single cause stands out.",
      .evidence = {fmt::format("The largest part of the wait is {}, with {}.",
                               part_names.at(part - seen.figures.split.begin()), percent(*part)),
                   fmt::format("Of its {}, {} were reads and writes.",
                               cli::counted(seen.usage.all.count, "operation"), transfers)},
      .advice = "See which operations and files take the time:",
      .commands = {seen.command("trace")}};
}

// The first that fits is the cause. A fault comes before a neighbour, since it also lengthens
// queues, and both come before a habit of the job's, which it had when it ran well too.
constexpr std::array rules{
    cleared,          server_down,   capped,     slow_server, checkpoint_crowding,
    too_many_clients, hot_directory, tiny_reads, tiny_writes, tiny_files,
    single_stripe,    bandwidth,     busy_node};

}  // namespace

// The kernel's read-ahead is traced and not waited for, so the trace can have more than the wait.
double Case::share_of(const Load& load) const {
  const Waiting& waiting = evidence.waiting;
  const Duration untraced = std::max(
      waiting.total - waiting.unanswered - waiting.cached_reads.time - usage.all.time, 0ns);
  const double each = in_seconds(untraced) / static_cast<double>(usage.all.count + 1);
  const double whole = in_seconds(std::max({waiting.total, usage.all.time, 1ns}));
  return std::min(1.0, (in_seconds(load.time) + each * static_cast<double>(load.count)) / whole);
}

std::string Case::command(std::string_view verb) const {
  return fmt::format("weft {} {}", verb, typed(cluster.mount));
}

Diagnosis diagnose(const Evidence& evidence, const std::optional<Figures>& before) {
  const Case seen{.evidence = evidence, .before = before};
  for (const auto rule : rules) {
    if (Verdict verdict = rule(seen)) return *std::move(verdict);
  }
  return no_single_cause(seen);
}

}  // namespace weft::doctor
