#include <cmath>
#include <set>

#include "common/cluster/sharing.h"
#include "tools/cli/plural.h"
#include "tools/doctor/rules.h"
#include "tools/doctor/tally.h"
#include "tools/doctor/wording.h"

namespace weft::doctor {
namespace {

constexpr double slow_factor = 4;
constexpr uint64_t least_calls = 2;

// A target that moves this many times the bytes of the usual one is busy, and not slow.
constexpr uint64_t busy_factor = 3;

constexpr double least_servers_share = 1.0 / 3;

// One equal rival takes half.
constexpr double least_others_share = 0.3;
constexpr double least_growth = 1.5;

constexpr std::string_view more_servers =
    R"(Add storage servers with "weft join storage", and then spread the data over them.)";

struct Pace {
  uint32_t target = 0;
  ServerUse use;
  uint64_t all_bytes = 0;

  // A call's fixed cost counts as some bytes, so that large and small calls can be compared.
  [[nodiscard]] double seconds_per_byte() const {
    return in_seconds(use.calls.time) /
           static_cast<double>(use.calls.bytes + (use.calls.count * tiny_request));
  }
  [[nodiscard]] Duration per_call() const { return use.calls.time / use.calls.count; }
};

// Of the targets that the job has called, the fastest first.
std::vector<Pace> paces_of(const Case& seen) {
  std::vector<Pace> paces;
  for (const auto& [id, target] : seen.cluster.targets) {
    const auto use = seen.usage.servers.find(target_name(id));
    if (use == seen.usage.servers.end() || use->second.calls.count < least_calls) continue;
    paces.push_back({.target = id, .use = use->second, .all_bytes = target.bytes});
  }
  std::ranges::sort(paces, {}, &Pace::seconds_per_byte);
  return paces;
}

// A server is named as a whole if all its targets are among them.
std::string drain_flags(const Case& seen, const std::set<uint32_t>& targets) {
  std::set<std::string> flags;
  for (const uint32_t id : targets) {
    const uint64_t server = seen.cluster.targets.at(id).server;
    const bool whole = std::ranges::all_of(seen.cluster.targets, [&](const auto& other) {
      return other.second.server != server || targets.contains(other.first);
    });
    flags.insert(whole ? fmt::format("--storage {}", server) : fmt::format("--target {}", id));
  }
  return fmt::format("{}", fmt::join(flags, " "));
}

// Others' share of the bytes, on the targets that the job waited for.
double others_share(const Case& seen) {
  double weighted = 0;
  double waited = 0;
  for (const auto& [id, target] : seen.cluster.targets) {
    const auto use = seen.usage.servers.find(target_name(id));
    if (use == seen.usage.servers.end() || target.bytes == 0) continue;
    waited += in_seconds(use->second.waited);
    weighted += in_seconds(use->second.waited) *
                static_cast<double>(others_bytes(seen.evidence, id)) /
                static_cast<double>(target.bytes);
  }
  return waited > 0 ? weighted / waited : 0;
}

// Any neighbour moves more bytes than a job of small requests, so for that only queues count.
bool is_held_by_servers(const Case& seen) {
  const uint64_t bytes = seen.usage.reads.bytes + seen.usage.writes.bytes;
  const bool is_bulk = bytes >= seen.usage.all.count * tiny_request;
  return (is_bulk ? seen.servers_share() : seen.queue_share()) >= least_servers_share;
}

bool slowed_as_others_came(const Case& seen) {
  return seen.before && seen.servers_share() >= least_servers_share &&
         seen.figures.others_bytes_per_s > least_growth * seen.before->others_bytes_per_s &&
         least_growth * seen.figures.operations_per_s <= seen.before->operations_per_s;
}

// What a job moves through libweft would pass for a neighbour's.
bool is_crowded(const Case& seen) {
  return !seen.evidence.uses_libweft && others_share(seen) >= least_others_share &&
         (is_held_by_servers(seen) || slowed_as_others_came(seen));
}

bool others_mostly_write(const Case& seen) {
  const auto others = [](uint64_t all, uint64_t own) { return all - std::min(all, own); };
  return others(seen.cluster.write_requests, seen.usage.write_calls) >
         others(seen.cluster.read_requests, seen.usage.read_calls);
}

// The other job that moved most, if it explains much of what others did.
std::optional<JobId> chief_rival(const Case& seen) {
  std::optional<JobId> chief;
  double most = seen.figures.others_bytes_per_s * seen.figures.seconds / 4;
  for (const auto& [job, use] : seen.cluster.jobs) {
    const auto bytes = static_cast<double>(use.read_bytes + use.written_bytes);
    if (job == seen.usage.job || bytes <= most) continue;
    chief = job;
    most = bytes;
  }
  return chief;
}

std::string where_it_waited(const Case& seen) {
  return fmt::format("{} of the wait was at the storage servers or on the way, {} in their queues.",
                     percent(seen.servers_share()), percent(seen.queue_share()));
}

void describe_others(const Case& seen, std::string_view verb, Diagnosis& found) {
  found.evidence.push_back(
      fmt::format("Others {} {}, which is {} of the bytes on the targets that the job waited for.",
                  verb, per_second(seen.figures.others_bytes_per_s), percent(others_share(seen))));
  if (const auto rival = chief_rival(seen)) {
    const Surroundings::Job& use = seen.cluster.jobs.at(*rival);
    found.evidence.push_back(fmt::format("The busiest, {}, read {} and wrote {}.", name_of(*rival),
                                         format_rounded_size(use.read_bytes),
                                         format_rounded_size(use.written_bytes)));
  }
}

// Weights tell only between jobs. Without the server key, the others may well be another job.
void ask_for_larger_share(const Case& seen, Diagnosis& found) {
  if (!seen.cluster.sharing) {
    found.evidence.emplace_back("Fair sharing is off, so requests are served as they come.");
    found.commands.push_back(seen.command("share") + " --on");
  }
  if (!seen.cluster.jobs.empty() && !chief_rival(seen)) return;
  found.commands.push_back(fmt::format("{} --job {} --weight {}", seen.command("share"),
                                       name_of(seen.usage.job),
                                       std::min(4 * seen.cluster.weight, max_weight)));
}

}  // namespace

Verdict server_down(const Case& seen) {
  const double share = seen.share_of(seen.usage.stalled + seen.evidence.waiting.unanswered);
  if (seen.cluster.troubles.empty() || share < 0.5) return std::nullopt;
  Diagnosis found{.cause = "server_down",
                  .summary = "A server does not answer.",
                  .evidence = seen.cluster.troubles,
                  .advice = "Start it again, or mend the way to it. To see when all are up:",
                  .commands = {seen.command("status")}};
  found.evidence.push_back(
      fmt::format("{} of the wait was in requests that stalled.", percent(share)));
  return found;
}

Verdict capped(const Case& seen) {
  const auto at_cap = [&](const Pace& pace) {
    return static_cast<double>(pace.all_bytes) / seen.figures.seconds >=
           static_cast<double>(seen.cluster.cap) / 2;
  };
  if (seen.cluster.cap == 0 || !seen.cluster.sharing || seen.queue_share() < 0.5 ||
      std::ranges::none_of(paces_of(seen), at_cap)) {
    return std::nullopt;
  }
  const std::string job = name_of(seen.usage.job);
  return Diagnosis{.cause = "capped",
                   .summary = "The job is held to a cap.",
                   .evidence = {fmt::format("Each target gives {} at most {}/s.", job,
                                            format_rounded_size(seen.cluster.cap)),
                                where_it_waited(seen)},
                   .advice = "Lift the cap, with the server key:",
                   .commands = {fmt::format("{} --job {} --cap 0", seen.command("share"), job)}};
}

Verdict slow_server(const Case& seen) {
  const std::vector<Pace> paces = paces_of(seen);
  if (paces.size() < 2) return std::nullopt;
  const Pace& usual = paces[(paces.size() - 1) / 2];

  Diagnosis found{.cause = "slow_server"};
  std::set<uint32_t> slow;
  std::set<std::string> servers;
  Duration waited{};
  for (const Pace& pace : paces) {
    if (pace.seconds_per_byte() < slow_factor * usual.seconds_per_byte() ||
        pace.all_bytes > busy_factor * usual.all_bytes) {
      continue;
    }
    const uint64_t server = seen.cluster.targets.at(pace.target).server;
    slow.insert(pace.target);
    servers.insert(fmt::format("storage {}", server));
    waited += pace.use.waited;
    found.evidence.push_back(
        fmt::format("Target {} of storage {} took {} for a call, and moved {}.", pace.target,
                    server, in_milliseconds(pace.per_call()), format_rounded_size(pace.all_bytes)));
  }
  if (seen.share_of(waited) < 0.5) return std::nullopt;

  found.summary = fmt::format("A slow server holds up the rest: {}.", fmt::join(servers, ", "));
  found.evidence.push_back(fmt::format("The median target took {}, and moved {}.",
                                       in_milliseconds(usual.per_call()),
                                       format_rounded_size(usual.all_bytes)));
  found.evidence.push_back(
      fmt::format("{} of the wait was for what is slow.", percent(seen.share_of(waited))));
  found.advice = "Check its drives, link and load. To move its data off, with the server key:";
  found.commands = {seen.command("drain") + " " + drain_flags(seen, slow)};
  return found;
}

Verdict checkpoint_crowding(const Case& seen) {
  const Usage& usage = seen.usage;
  const bool by_others =
      is_crowded(seen) && others_mostly_write(seen) && usage.reads.bytes > usage.writes.bytes;
  // A copy writes as much as it reads.
  const bool by_itself = is_held_by_servers(seen) &&
                         4 * usage.writes.bytes > 5 * usage.reads.bytes &&
                         seen.share_of(usage.reads_beside_writes) >= 0.25;
  if (!by_others && !by_itself) return std::nullopt;

  Diagnosis found{.cause = "checkpoint_crowding",
                  .summary = "Bulk writes, such as a checkpoint, crowd out the job's reads.",
                  .evidence = {where_it_waited(seen)}};
  if (by_others) {
    describe_others(seen, "wrote", found);
    ask_for_larger_share(seen, found);
  } else {
    found.evidence.push_back(fmt::format("The job itself wrote {} while other threads of it read.",
                                         format_rounded_size(usage.writes.bytes)));
    if (!seen.cluster.sharing) found.commands.push_back(seen.command("share") + " --on");
  }
  found.advice = "Let the reads go first, with the server key:";
  if (found.commands.empty()) {
    found.advice = fmt::format("Reader and writer are both {}, whose reads go first already. {}",
                               name_of(usage.job), more_servers);
    found.commands = {seen.command("rebalance")};
  }
  return found;
}

Verdict too_many_clients(const Case& seen) {
  const Figures& now = seen.figures;
  const auto rate = [](const Figures& run) {
    return run.read_bytes_per_s + run.written_bytes_per_s;
  };
  // More of its own threads wait side by side, and together they get little more.
  const bool has_grown = seen.before && is_held_by_servers(seen) &&
                         seen.before->wait_share >= least_wait_share &&
                         now.waiting_threads >= least_growth * seen.before->waiting_threads &&
                         rate(now) < least_growth * rate(*seen.before);
  const bool crowded = is_crowded(seen);
  if (!crowded && !has_grown) return std::nullopt;

  Diagnosis found{.cause = "too_many_clients",
                  .summary = "More clients share the same servers than they can feed.",
                  .evidence = {where_it_waited(seen)},
                  .advice = std::string(more_servers),
                  .commands = {seen.command("rebalance")}};
  if (crowded) {
    describe_others(seen, "moved", found);
    ask_for_larger_share(seen, found);
    if (found.commands.size() > 1) found.advice += " Until then, the job can have a larger share.";
  } else {
    found.evidence.push_back(fmt::format("{:.0f} of its threads wait side by side, and {:.0f} did.",
                                         now.waiting_threads, seen.before->waiting_threads));
  }
  found.evidence.push_back(fmt::format("The cluster has {} for {}.",
                                       cli::counted(seen.cluster.clients, "client"),
                                       cli::counted(seen.cluster.targets.size(), "target")));
  if (seen.before) {
    found.evidence.push_back(fmt::format("The saved run had {}, and got {} where this one got {}.",
                                         cli::counted(std::llround(seen.before->clients), "client"),
                                         per_second(rate(*seen.before)), per_second(rate(now))));
  }
  return found;
}

Verdict bandwidth(const Case& seen) {
  if (seen.servers_share() < 0.5) return std::nullopt;
  return Diagnosis{.cause = "bandwidth",
                   .summary = "The job takes what the servers and their links can give it.",
                   .evidence = {where_it_waited(seen),
                                fmt::format("It read {} and wrote {}, on {}.",
                                            per_second(seen.figures.read_bytes_per_s),
                                            per_second(seen.figures.written_bytes_per_s),
                                            cli::counted(paces_of(seen).size(), "target"))},
                   .advice = std::string(more_servers),
                   .commands = {seen.command("rebalance")}};
}

}  // namespace weft::doctor
