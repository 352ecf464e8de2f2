#include <array>
#include <cstdio>
#include <filesystem>
#include <mutex>

#include <fmt/chrono.h>

#include "common/config/quantity.h"
#include "tools/checkpoint/commit.h"
#include "tools/checkpoint/prune.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"
#include "tools/paths/control.h"
#include "tools/paths/tier.h"

namespace weft::commands {
namespace {

using checkpoint::Checkpoint;
using checkpoint::Depth;
using checkpoint::Manifest;
using checkpoint::Policy;
using checkpoint::Run;
using cli::Json;

constexpr int64_t max_count = 1'000'000'000;
constexpr Duration longest_wait = 24h;

// What was typed, and the terminal that the answer goes to.
class Call : Pinned {
 public:
  explicit Call(const cli::Arguments& typed) : arguments(typed) {}

  void warn(const std::string& message) {
    progress_.erase();
    cli::warn(cli::printable(message));
  }

  // Standard output is for after this.
  void end_progress() { progress_.erase(); }

  const cli::Arguments& arguments;
  const std::string& path = arguments.operands[1];
  const bool as_json = arguments.has("--json");
  const checkpoint::Watcher watch = [this](uint64_t bytes) {
    const std::scoped_lock lock(mutex_);
    bytes_ += bytes;
    progress_.show(format_rounded_size(bytes_) + " done");
  };

 private:
  std::mutex mutex_;
  uint64_t bytes_ = 0;
  cli::ProgressLine progress_;
};

// A path's directory and its last name, which is not followed if it is a symlink.
Result<std::pair<std::string, std::string>> split_path(const std::string& typed) {
  std::filesystem::path path = typed;
  if (!path.has_filename()) path = path.parent_path();
  if (path.filename() == "." || path.filename() == "..") {
    WEFT_ASSIGN(path, resolve_path(typed));
  }
  return std::pair(parent_of(path), path.filename().string());
}

Json::Object describe(const Run& run, const Manifest& manifest) {
  return {{"step", manifest.step},     {"path", run.path_of(manifest.step)},
          {"number", manifest.number}, {"files", manifest.file_count()},
          {"bytes", manifest.bytes()}, {"committed_unix_seconds", manifest.unix_seconds}};
}

Json pass_over(Call& call, const Run& run, uint64_t step, const Error& why) {
  const char* verdict = why.code == ENOENT                ? "is not a checkpoint"
                        : why.code == checkpoint::damaged ? "is damaged"
                                                          : "cannot be checked";
  if (!call.as_json) call.warn(fmt::format("{} {}: {}", run.path_of(step), verdict, why.message()));
  return Json::Object{{"step", step},
                      {"path", run.path_of(step)},
                      {"damaged", why.code == checkpoint::damaged},
                      {"cause", why.message()}};
}

// A program that reads the JSON needs the errno and the cause there too.
Failure report_failure(Call& call, const Error& error, Json::Object report = {}) {
  call.warn(error.message());
  report.emplace_back("errno", error.code);
  report.emplace_back("cause", error.message());
  if (call.as_json) cli::print_json(std::move(report));
  return fail(cli::already_reported);
}

Status finish(Call& call, Json::Object report, const Status& outcome = {}) {
  if (!outcome) return report_failure(call, outcome.error(), std::move(report));
  if (call.as_json) cli::print_json(std::move(report));
  return {};
}

void add_pruning(Call& call, const checkpoint::Pruning& pruning, Json::Object& report) {
  call.end_progress();
  for (const std::string& problem : pruning.problems) call.warn(problem);
  report.emplace_back("archived", Json::list(pruning.archived));
  report.emplace_back("pruned", Json::list(pruning.pruned));
  report.emplace_back("problems", Json::list(pruning.problems));
}

Status commit(Call& call) {
  WEFT_ASSIGN(const auto step, call.arguments.integer("--step", 0, INT64_MAX));
  if (!step) return fail(cli::bad_usage, "commit needs --step");
  WEFT_ASSIGN(
      const Duration patience,
      cli::for_flag("--wait", parse_duration(call.arguments.value("--wait").value_or("0s"))));
  if (patience > longest_wait) return fail(cli::bad_usage, "--wait: the most is 24h");
  WEFT_ASSIGN(const auto place, split_path(call.path));
  WEFT_ASSIGN(const Run run, Run::open(place.first));
  const checkpoint::CommitRequest request{
      .staging = place.second, .step = static_cast<uint64_t>(*step), .patience = patience};
  WEFT_ASSIGN(const checkpoint::Commit done, checkpoint::commit(run, request, call.watch));

  call.end_progress();
  if (!call.as_json) cli::print_line(run.path_of(request.step));
  std::fflush(stdout);
  Json::Object report = describe(run, done.manifest);
  const checkpoint::Fresh fresh{.step = request.step, .was_read = !done.repeated};
  add_pruning(call, checkpoint::prune(run, fresh, call.watch), report);
  return finish(call, std::move(report));
}

Status prune(Call& call) {
  WEFT_ASSIGN(const Run run, Run::open(call.path));
  const checkpoint::Pruning pruning = checkpoint::prune(run, std::nullopt, call.watch);
  Json::Object report;
  add_pruning(call, pruning, report);
  if (!call.as_json) {
    for (const uint64_t step : pruning.archived) cli::say("Archived step {}", step);
    for (const uint64_t step : pruning.pruned) cli::say("Pruned step {}", step);
  }
  WEFT_TRY(finish(call, std::move(report)));
  return pruning.problems.empty() ? Status() : fail(cli::already_reported);
}

Status list(Call& call) {
  WEFT_ASSIGN(const Run run, Run::open(call.path));
  WEFT_ASSIGN(const std::vector<uint64_t> steps, run.steps());
  Json::Array whole;
  Json::Array others;
  Status outcome;
  std::vector<std::vector<std::string>> rows{
      {"NAME", "COMMIT", "FILES", "SIZE", "TIME (UTC)", "ARCHIVED"}};
  for (const uint64_t step : steps) {
    const Result<Checkpoint> found = run.find_whole(step, Depth::quick, call.watch);
    if (!found) {
      others.push_back(pass_over(call, run, step, found.error()));
      if (checkpoint::is_not_whole(found.error())) continue;
      outcome =
          fail(found.error().code, "the list may lack step {}: {}", step, found.error().message());
      continue;
    }
    const Manifest& manifest = found->manifest;
    const bool archived = found->is_archived();
    Json::Object item = describe(run, found->manifest);
    item.emplace_back("archived", archived);
    whole.emplace_back(std::move(item));
    rows.push_back(
        {checkpoint::name_of_step(step),
         found->is_copy() ? "copy" : std::to_string(manifest.number),
         std::to_string(manifest.file_count()), format_rounded_size(manifest.bytes()),
         fmt::format("{:%F %T}", fmt::gmtime(static_cast<time_t>(manifest.unix_seconds))),
         archived ? "yes" : "no"});
  }
  call.end_progress();
  if (!call.as_json) cli::print_table("<>>><<", rows);
  return finish(call, {{"checkpoints", whole}, {"others", others}}, outcome);
}

Failure has_none(const Run& run) {
  return fail(ENODATA, "{} has no whole checkpoint", run.directory().path());
}

Status verify(Call& call) {
  WEFT_ASSIGN(const auto place, split_path(call.path));
  WEFT_ASSIGN(const auto flagged, call.arguments.integer("--step", 0, INT64_MAX));
  const std::optional<uint64_t> named =
      flagged ? std::nullopt : checkpoint::step_named(place.second);
  WEFT_ASSIGN(const Run run, Run::open(named ? place.first : call.path));
  WEFT_ASSIGN(std::vector<uint64_t> steps, run.steps());
  const bool one = flagged || named;
  if (one) steps.assign(1, named ? *named : static_cast<uint64_t>(*flagged));

  Json::Array whole;
  Json::Array others;
  Status outcome;
  for (const uint64_t step : steps) {
    const Result<Checkpoint> found = run.find_whole(step, Depth::full, call.watch);
    call.end_progress();
    if (found) {
      whole.emplace_back(describe(run, found->manifest));
      if (!call.as_json) cli::say("{} is whole", cli::printable(found->directory.path()));
      continue;
    }
    others.push_back(pass_over(call, run, step, found.error()));
    if (found.failed_with(ENOENT) && !one) continue;
    outcome = fail(found.error().code, "step {} fails: {}", step, found.error().message());
  }
  if (outcome && whole.empty()) outcome = has_none(run);
  return finish(call, {{"checkpoints", whole}, {"others", others}}, outcome);
}

Status latest(Call& call) {
  WEFT_ASSIGN(const Run run, Run::open(call.path));
  const Depth depth = call.arguments.has("--verify") ? Depth::full : Depth::quick;
  WEFT_ASSIGN(const Run::Latest found, run.latest(depth, call.watch));
  call.end_progress();
  Json::Array others;
  others.reserve(found.passed_over.size());
  for (const auto& [step, why] : found.passed_over)
    others.push_back(pass_over(call, run, step, why));
  if (!found.checkpoint) return finish(call, {{"path", Json()}, {"others", others}}, has_none(run));
  if (!call.as_json) cli::print_line(found.checkpoint->directory.path());
  Json::Object report = describe(run, found.checkpoint->manifest);
  report.emplace_back("others", others);
  return finish(call, std::move(report));
}

// The word stands for 0, which typed as a number might be meant as its opposite.
Result<std::optional<int64_t>> count_or(const Call& call, std::string_view flag,
                                        std::string_view word) {
  if (call.arguments.value(flag) == word) return 0;
  auto count = call.arguments.integer(flag, 1, max_count);
  if (!count) return fail(cli::bad_usage, R"({}, or "{}")", count.error().cause, word);
  return count;
}

Status policy(Call& call) {
  WEFT_ASSIGN(const auto keep, count_or(call, "--keep", "all"));
  WEFT_ASSIGN(const auto every, count_or(call, "--archive-every", "never"));
  WEFT_ASSIGN(const Run run, Run::open(call.path));
  Descriptor turn;
  if (keep || every) {
    WEFT_ASSIGN(turn, run.lock_for_commit());
  }
  WEFT_ASSIGN(Policy rule, run.policy());
  if (keep) rule.keep = *keep;
  if (every) rule.archive_every = *every;
  if (turn) WEFT_TRY(run.set_policy(rule));

  const Result<std::string> url = object_url_of(run.directory().path());
  if (rule.archive_every != 0 && !url) {
    call.warn("checkpoints that are due for archiving will pile up: " + url.error().message());
  }
  if (!call.as_json) {
    cli::say("Keep {}; archive {}.", rule.keep == 0 ? "all" : fmt::format("the last {}", rule.keep),
             rule.archive_every == 0 ? "none"
                                     : fmt::format("one commit in {}{}", rule.archive_every,
                                                   url ? " to " + cli::printable(*url) : ""));
  }
  const auto or_null = [](uint64_t count) { return count == 0 ? Json() : Json(count); };
  return finish(call, {{"keep", or_null(rule.keep)},
                       {"archive_every", or_null(rule.archive_every)},
                       {"url", url ? Json(*url) : Json()}});
}

struct Action {
  std::string_view name;
  std::array<std::string_view, 2> flags;
  Status (*run)(Call&);
};

constexpr std::array<Action, 6> actions{{{"commit", {"--step", "--wait"}, commit},
                                         {"list", {}, list},
                                         {"verify", {"--step"}, verify},
                                         {"latest", {"--verify"}, latest},
                                         {"policy", {"--keep", "--archive-every"}, policy},
                                         {"prune", {}, prune}}};

Status act(const cli::Arguments& arguments) {
  const auto* action = std::ranges::find(actions, arguments.operands[0], &Action::name);
  if (action == actions.end()) {
    return fail(cli::bad_usage, "say commit, list, verify, latest, policy or prune");
  }
  for (const cli::Arguments::Given& flag : arguments.flags) {
    if (flag.key != "--json" && std::ranges::count(action->flags, flag.key) == 0) {
      return fail(cli::bad_usage, "{} does not take {}", action->name, flag.key);
    }
  }
  Call call(arguments);
  Status outcome = action->run(call);
  if (outcome || outcome.failed_with(cli::bad_usage) ||
      outcome.failed_with(cli::already_reported)) {
    return outcome;
  }
  return report_failure(call, outcome.error());
}

}  // namespace

cli::Command ckpt() {
  return {
      .name = "ckpt",
      .operands = "ACTION PATH",
      .summary = "Commit, find, verify, archive and prune checkpoints",
      .details =
          "\"commit STAGING\" checks that every file is closed and durable, records checksums,\n"
          "and renames the directory to step-N. Its parent is the run. \"list RUN\" and\n"
          "\"latest RUN\" see only whole checkpoints, and \"verify RUN\" reads every byte.\n"
          "\"policy RUN\" sets or shows what is kept and archived. Each commit applies it, and\n"
          "so does \"prune RUN\".",
      .flags = {{"--step", "N", "The step to commit, or the only one to verify"},
                {"--wait", "DURATION", "commit: wait this long for writers to close, such as 30s"},
                {"--verify", "", "latest: read every byte, and pass over what is wrong"},
                {"--keep", "N", "policy: keep the N highest steps, or \"all\""},
                {"--archive-every", "K", "policy: archive every Kth commit, or \"never\""},
                cli::json_flag},
      .examples = {"weft ckpt policy run --keep 3 --archive-every 10",
                   "weft ckpt commit run/staging --step 1000", "weft ckpt latest run",
                   "weft ckpt verify run/step-1000"},
      .run = act};
}

}  // namespace weft::commands
