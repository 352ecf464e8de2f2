#include "common/cluster/sharing.h"
#include "common/config/quantity.h"
#include "common/proto/cluster_methods.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/job_use.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using cli::Json;
using Use = pb::JobUseReply::Job;

constexpr Duration ask_timeout = 5s;
constexpr Duration longest_interval = 10min;

// A job with no terms of its own is listed until it has been idle for this long.
constexpr Duration listed_for = 10min;

struct Row {
  Use total;
  Use lately;  // Within the interval.
};

struct Report {
  pb::Sharing sharing;
  std::map<JobId, Row> jobs;
  Duration interval{};  // 0 if no rates were taken.
  std::map<NodeId, Error> unanswered;
};

Status read_terms(const cli::Arguments& arguments, pb::SetSharingRequest& change) {
  if (arguments.has("--reset")) {
    change.set_weight(default_weight);
    change.set_cap(0);
  }
  WEFT_ASSIGN(const auto weight, arguments.integer("--weight", 1, max_weight));
  if (weight) change.set_weight(static_cast<uint32_t>(*weight));
  if (const auto text = arguments.value("--cap")) {
    WEFT_ASSIGN(const uint64_t cap, cli::for_flag("--cap", parse_size(*text)));
    change.set_cap(cap);
  }
  const auto text = arguments.value("--job");
  if (text.has_value() != (change.has_weight() || change.has_cap())) {
    return fail(cli::bad_usage, "--job goes together with --weight, --cap or --reset");
  }
  if (!text) return {};
  WEFT_ASSIGN(const JobId job, cli::for_flag("--job", parse_job(*text)));
  change.set_job(raw(job));
  WEFT_TRY(cli::for_flag("--cap", with_change({}, change)));
  return {};
}

Result<std::optional<pb::SetSharingRequest>> change_from(const cli::Arguments& arguments) {
  if (arguments.has("--on") && arguments.has("--off")) {
    return fail(cli::bad_usage, "give either --on or --off");
  }
  pb::SetSharingRequest change;
  if (arguments.has("--on") || arguments.has("--off")) change.set_off(arguments.has("--off"));
  WEFT_TRY(read_terms(arguments, change));
  if (!change.has_off() && change.job() == 0) return std::nullopt;
  return change;
}

void add_growth(Use& sum, const Use& use, const Use& earlier) {
  sum.set_read_bytes(sum.read_bytes() + growth(earlier.read_bytes(), use.read_bytes()));
  sum.set_written_bytes(sum.written_bytes() + growth(earlier.written_bytes(), use.written_bytes()));
  sum.set_requests(sum.requests() + growth(earlier.requests(), use.requests()));
  sum.set_waited_us(sum.waited_us() + growth(earlier.waited_us(), use.waited_us()));
  sum.set_waiting(sum.waiting() + use.waiting());
}

std::map<JobId, Row> rows_of(const pb::Sharing& sharing, JobUses first, const JobUses& last) {
  std::map<JobId, Row> rows;
  for (const auto& terms : sharing.terms()) rows.try_emplace(JobId{terms.job()});
  for (const auto& [key, use] : last.uses) {
    if (use.waiting() > 0 || std::cmp_less(use.idle_ms(), listed_for / 1ms)) {
      rows.try_emplace(key.second);
    }
  }
  for (const auto& [key, use] : last.uses) {
    const auto row = rows.find(key.second);
    if (row == rows.end()) continue;
    add_growth(row->second.total, use, {});
    if (!first.unanswered.contains(key.first)) add_growth(row->second.lately, use, first.uses[key]);
  }
  return rows;
}

Task<Result<Report>> change_and_look(ClusterView* cluster,
                                     std::optional<pb::SetSharingRequest> change,
                                     Duration interval) {
  if (change) WEFT_CO_TRY(co_await cluster->ask_coordinator(method::set_sharing, *change));
  WEFT_CO_TRY(co_await cluster->refresh(ask_timeout));
  Report report{.sharing = cluster->map().message().sharing()};
  const Instant began = now();
  const JobUses first = co_await ask_job_uses(cluster);
  JobUses last = first;
  if (interval > 0ns) {
    co_await sleep_until(began + interval);
    report.interval = now() - began;
    last = co_await ask_job_uses(cluster);
  }
  report.jobs = rows_of(report.sharing, first, last);
  report.unanswered = std::move(last.unanswered);
  co_return report;
}

std::optional<uint64_t> rate_of(uint64_t bytes, const Report& report) {
  if (report.interval == 0ns) return std::nullopt;
  return static_cast<uint64_t>(static_cast<double>(bytes) / in_seconds(report.interval));
}

std::optional<double> mean_wait_ms(const Use& use) {
  if (use.requests() == 0) return std::nullopt;
  return static_cast<double>(use.waited_us()) / 1000 / static_cast<double>(use.requests());
}

void print_as_text(const Report& report) {
  const auto per_second = [](std::optional<uint64_t> bytes) {
    return bytes ? format_rounded_size(*bytes) + "/s" : "-";
  };
  std::vector<std::vector<std::string>> rows{
      {"JOB", "WEIGHT", "CAP", "READING", "WRITING", "WAIT", "QUEUED", "READ", "WRITTEN"}};
  for (const auto& [job, row] : report.jobs) {
    const pb::Sharing::Terms terms = terms_of(report.sharing, job);
    const std::optional<double> wait = mean_wait_ms(row.lately);
    rows.push_back({name_of(job), job == background_job ? "-" : std::to_string(terms.weight()),
                    terms.cap() == 0 ? "-" : per_second(terms.cap()),
                    per_second(rate_of(row.lately.read_bytes(), report)),
                    per_second(rate_of(row.lately.written_bytes(), report)),
                    wait ? fmt::format("{:.1f} ms", *wait) : "-",
                    std::to_string(row.total.waiting()),
                    format_rounded_size(row.total.read_bytes()),
                    format_rounded_size(row.total.written_bytes())});
  }
  cli::print_table("<>>>>>>>>", rows);
  if (report.sharing.off()) cli::say("Sharing is off: requests are served as they come.");
}

void print_as_json(const Report& report) {
  Json::Array jobs;
  jobs.reserve(report.jobs.size());
  for (const auto& [job, row] : report.jobs) {
    const pb::Sharing::Terms terms = terms_of(report.sharing, job);
    jobs.emplace_back(
        Json::Object{{"job", name_of(job)},
                     {"weight", job == background_job ? Json() : Json(terms.weight())},
                     {"cap_bytes_per_s", terms.cap() == 0 ? Json() : Json(terms.cap())},
                     {"read_bytes_per_s", rate_of(row.lately.read_bytes(), report)},
                     {"written_bytes_per_s", rate_of(row.lately.written_bytes(), report)},
                     {"wait_ms", mean_wait_ms(row.lately)},
                     {"queued", row.total.waiting()},
                     {"read_bytes", row.total.read_bytes()},
                     {"written_bytes", row.total.written_bytes()}});
  }
  cli::print_json(Json::Object{{"sharing", !report.sharing.off()},
                               {"complete", report.unanswered.empty()},
                               {"jobs", std::move(jobs)}});
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const auto change, change_from(arguments));
  Duration interval = change ? 0s : 1s;
  if (const auto text = arguments.value("--interval")) {
    WEFT_ASSIGN(interval, cli::for_flag("--interval", parse_duration(*text)));
    if (interval > longest_interval) {
      return fail(cli::bad_usage, "--interval: it is at most {}",
                  format_duration(longest_interval));
    }
  }
  WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));
  WEFT_ASSIGN(const Report report, loop->run(change_and_look(&node->view(), change, interval)));
  for (const auto& [reactor, error] : report.unanswered) {
    cli::warn(fmt::format("{} is left out{}: {}", name_of(reactor),
                          change ? ", and gets the change later" : "", error.message()));
  }
  if (arguments.has("--json")) {
    print_as_json(report);
  } else {
    print_as_text(report);
  }
  if (!report.unanswered.empty()) return fail(cli::already_reported);
  return {};
}

}  // namespace

cli::Command share() {
  return {.name = "share",
          .operands = "[PATH]",
          .summary = "Show how jobs share the targets, and set their weights and caps",
          .details =
              "PATH is on a mount, or is a cluster's folder or config. It needs the server key.\n"
              "A job is a Slurm job, else a user. A change holds at once, for running jobs too.",
          .flags = {{"--job", "JOB", "The job to change: slurm:ID, or user:NAME or user:UID"},
                    {"--weight", "N", "Its share where jobs compete, 1 to 10000 (default: 100)"},
                    {"--cap", "SIZE", "The most that each target gives it in a second; 0 lifts it"},
                    {"--reset", "", "Give it the default weight, and no cap"},
                    {"--off", "", "Serve all requests as they come"},
                    {"--on", "", "Share again"},
                    {"--interval", "TIME", "How long to watch for rates (default: 1s)"},
                    cluster_flag,
                    cli::json_flag},
          .examples = {"weft share /mnt/weft", "weft share /mnt/weft --job slurm:4211 --weight 300",
                       "weft share /mnt/weft --job user:ada --cap 50M"},
          .run = run};
}

}  // namespace weft::commands
