#include "tools/doctor/report.h"

#include "common/cluster/sharing.h"
#include "tools/doctor/wording.h"

namespace weft::doctor {
namespace {

using cli::Json;
using Rows = std::vector<std::vector<std::string>>;

// A label and a value for each figure, in the same order for every run.
Rows rows_of(const Figures& figures) {
  Rows rows{{"Watched", fmt::format("{:.1f} s", figures.seconds)},
            {"Waited on storage", percent(figures.wait_share)}};
  for (size_t i = 0; i < part_names.size(); ++i) {
    std::string name = part_names[i];
    std::ranges::replace(name, '_', ' ');
    rows.push_back({"  " + name, percent(figures.wait_share * figures.split[i])});
  }
  rows.insert(rows.end(),
              {{"GPU utilisation", figures.gpu_utilization.transform(percent).value_or("-")},
               {"Read", per_second(figures.read_bytes_per_s)},
               {"Written", per_second(figures.written_bytes_per_s)},
               {"Operations", fmt::format("{:.0f}/s", figures.operations_per_s)},
               {"Others' traffic", per_second(figures.others_bytes_per_s)},
               {"Clients", fmt::format("{:.0f}", figures.clients)}});
  return rows;
}

void print_figures(const Report& report) {
  Rows rows = rows_of(figures_of(report.evidence));
  if (report.before) {
    const Rows earlier = rows_of(report.before->figures);
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(earlier[i][1]);
    rows.insert(rows.begin(), {"", "NOW", "SAVED"});
    rows.push_back(
        {"Cause", std::string(report.diagnosis.cause), cli::printable(report.before->cause)});
  }
  cli::print_table("<>>", rows);
}

}  // namespace

Json as_json(const Report& report) {
  const Evidence& evidence = report.evidence;
  const Diagnosis& found = report.diagnosis;
  Json::Array gpus;
  for (const GpuUse& gpu : evidence.gpus) {
    gpus.emplace_back(Json::Object{{"index", gpu.index}, {"utilization", gpu.utilization}});
  }
  Json before;
  if (report.before) {
    Json::Object saved = as_json(report.before->figures);
    saved.emplace_back("cause", report.before->cause);
    before = std::move(saved);
  }
  Json::Object object = as_json(figures_of(evidence));
  object.insert(object.end(),
                {{"gpus", std::move(gpus)},
                 {"job", evidence.usage.all.count > 0 ? Json(name_of(evidence.usage.job)) : Json()},
                 {"mount", evidence.cluster.mount},
                 {"storage_is_the_problem", found.cause != not_storage},
                 {"cause", std::string(found.cause)},
                 {"summary", found.summary},
                 {"evidence", Json::list(found.evidence)},
                 {"advice", found.advice},
                 {"commands", Json::list(found.commands)},
                 {"blind_spots", Json::list(evidence.blind_spots)},
                 {"exit_status", report.exit_status},
                 {"before", std::move(before)}});
  return object;
}

void print_as_text(const Report& report) {
  const Diagnosis& found = report.diagnosis;
  print_figures(report);
  cli::say("\n{}", found.summary);
  for (const std::string& line : found.evidence) cli::say("  - {}", line);
  cli::say("\n{}", found.advice);
  for (const std::string& command : found.commands) cli::say("  {}", command);
  if (report.evidence.blind_spots.empty()) return;
  cli::say("\nNot seen:");
  for (const std::string& line : report.evidence.blind_spots) cli::say("  - {}", line);
}

}  // namespace weft::doctor
