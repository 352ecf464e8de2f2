#include "tools/check/scrub.h"

#include "common/config/quantity.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cli/progress.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using check::ScrubReport;
using cli::Json;

std::string extent_of(const ScrubReport& report) {
  return fmt::format("{} in {} of {} groups", format_rounded_size(report.checked_bytes),
                     report.groups_done, report.groups);
}

void print_as_json(const ScrubReport& report, bool clean) {
  Json::Array findings;
  for (const auto& [chunk, paths] : report.damage) {
    findings.emplace_back(Json::Object{{"paths", Json::list(paths)},
                                       {"offset", chunk.offset()},
                                       {"blocks", chunk.blocks()},
                                       {"target", chunk.target()},
                                       {"repaired", chunk.repaired()}});
  }
  Json::Array unchecked;
  for (const auto& [group, error] : report.unchecked) {
    unchecked.emplace_back(Json::Object{{"group", raw(group)}, {"cause", error.message()}});
  }
  cli::print_json(Json::Object{{"clean", clean},
                               {"checked_bytes", report.checked_bytes},
                               {"groups", report.groups},
                               {"findings", std::move(findings)},
                               {"unchecked", std::move(unchecked)}});
}

void print_as_text(const ScrubReport& report, size_t left) {
  for (const auto& [chunk, paths] : report.damage) {
    const std::string text = fmt::format(
        "{} from byte {} on target {} ({})", cli::counted(chunk.blocks(), "bad block"),
        chunk.offset(), chunk.target(), chunk.repaired() ? "repaired" : "no copy is good");
    if (paths.empty()) cli::say("data {:#x}: {}", chunk.data_id(), text);
    for (const std::string& path : paths) cli::say("{}: {}", cli::printable(path), text);
  }
  std::map<std::string, int> causes;
  for (const auto& [group, error] : report.unchecked) ++causes[error.message()];
  for (const auto& [cause, count] : causes) {
    cli::say("{} not checked: {}", cli::counted(count, "group was", "groups were"),
             cli::printable(cause));
  }
  const size_t found = report.damage.size();
  cli::say("Checked {}: {}.", extent_of(report),
           found == 0
               ? "no block is bad"
               : fmt::format("{}, {} repaired", cli::counted(found, "bad chunk"), found - left));
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));

  cli::ProgressLine line;
  const auto scrubbed = loop->run(check::scrub(&node->view(), [&line](const ScrubReport& so_far) {
    line.show(fmt::format("Checked {}; {} bad", extent_of(so_far), so_far.damage.size()));
  }));
  line.erase();
  if (!scrubbed) return fail(scrubbed.error());

  const ScrubReport& report = *scrubbed;
  if (!report.named) cli::warn("cannot name the files: " + report.named.error().message());
  const size_t left = std::ranges::count_if(
      report.damage, [](const ScrubReport::Damage& damage) { return !damage.chunk.repaired(); });
  const bool clean = left == 0 && report.unchecked.empty();
  if (arguments.has("--json")) {
    print_as_json(report, clean);
  } else {
    print_as_text(report, left);
  }
  if (!clean) return fail(cli::already_reported);
  return {};
}

}  // namespace

cli::Command scrub() {
  return {.name = "scrub",
          .operands = "[PATH]",
          .summary = "Verify every block of every copy, and repair bad ones from good ones",
          .details =
              "PATH is on a mount, or is a cluster's folder; the whole filesystem is checked.\n"
              "It exits 0 only if nothing is wrong, or all of it was repaired.",
          .flags = {cluster_flag, cli::json_flag},
          .examples = {"weft scrub /mnt/weft"},
          .run = run};
}

}  // namespace weft::commands
