#include "tools/check/fsck.h"

#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

using check::Finding;
using cli::Json;

void print_as_json(const check::Report& report, size_t left) {
  Json::Array findings;
  for (const Finding& finding : report.findings) {
    findings.emplace_back(
        Json::Object{{"kind", std::string(finding.kind)},
                     {"paths", Json::list(finding.paths)},
                     {"detail", finding.detail},
                     {"repairable", !finding.steps.empty()},
                     {"repaired", finding.repaired},
                     {"obstacle", finding.obstacle.empty() ? Json() : Json(finding.obstacle)}});
  }
  cli::print_json(Json::Object{{"clean", left == 0},
                               {"inodes", report.inodes},
                               {"names", report.names},
                               {"findings", std::move(findings)}});
}

void print_as_text(const check::Report& report, size_t left, bool repair) {
  size_t repairable = 0;
  for (const Finding& finding : report.findings) {
    repairable += size_t{!finding.steps.empty()};
    std::string text = fmt::format("{}: {}", finding.kind, finding.detail);
    if (finding.repaired) text += " (repaired)";
    if (!finding.obstacle.empty()) text += fmt::format(" (not repaired: {})", finding.obstacle);
    if (finding.paths.empty()) cli::print_line(cli::printable(text));
    for (const std::string& path : finding.paths) {
      cli::say("{}: {}", cli::printable(path), cli::printable(text));
    }
  }
  const size_t found = report.findings.size();
  std::string verdict = "nothing is wrong";
  if (found > 0) {
    verdict = cli::counted(found, "finding") + ", " +
              (repair ? fmt::format("{} repaired", found - left)
                      : fmt::format("of which --repair can mend {}", repairable));
  }
  cli::say("Checked {} inodes and {} names: {}.", report.inodes, report.names, verdict);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Contact contact, contact_named_by(arguments));
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  WEFT_ASSIGN(const auto node, Node::open_admin(*loop, contact));
  const bool repair = arguments.has("--repair");
  WEFT_ASSIGN(const check::Report report, loop->run(check::fsck(&node->view(), repair)));

  const size_t left = std::ranges::count(report.findings, false, &Finding::repaired);
  if (arguments.has("--json")) {
    print_as_json(report, left);
  } else {
    print_as_text(report, left, repair);
  }
  if (left > 0) return fail(cli::already_reported);
  return {};
}

}  // namespace

cli::Command fsck() {
  return {
      .name = "fsck",
      .operands = "[PATH]",
      .summary = "Check names, inodes and data against each other, while jobs run",
      .details =
          "PATH is on a mount, or is a cluster's folder; the whole filesystem is checked.\n"
          "It exits 0 only if nothing is wrong, or all of it was repaired.",
      .flags = {{"--repair", "", "Mend what can be mended. Files without a name go to /lost+found"},
                cluster_flag,
                cli::json_flag},
      .examples = {"weft fsck /mnt/weft", "weft fsck --repair --cluster /etc/weft/cluster.toml"},
      .run = run};
}

}  // namespace weft::commands
