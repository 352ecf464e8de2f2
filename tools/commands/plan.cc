#include <cmath>

#include <fmt/format.h>

#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/commands/commands.h"
#include "tools/sizing/inputs.h"

namespace weft::commands {
namespace {

using cli::Json;
using sizing::Unit;

Json value_of(double value, Unit unit) {
  const bool whole = unit == Unit::bytes || unit == Unit::rate || unit == Unit::count;
  return whole && value < 0x1p63 ? Json(std::llround(value)) : Json(value);
}

void print_as_json(const sizing::Plan& sized, const char* rates) {
  Json::Object report;
  Json::Array steps;
  for (const sizing::Section& section : sized.sections) {
    for (const sizing::Step& step : section.steps) {
      report.emplace_back(step.key, value_of(step.value, step.unit));
      if (!section.applies) continue;
      steps.emplace_back(Json::Object{{"key", std::string(step.key)},
                                      {"arithmetic", step.arithmetic},
                                      {"figure", format_figure(step.value, step.unit)}});
    }
  }
  Json::Object tiers;
  for (const sizing::Tier& tier : sized.tiers) {
    tiers.emplace_back(tier.name, Json::Object{{"bytes", value_of(tier.bytes, Unit::bytes)},
                                               {"holds", Json::list(tier.holds)}});
  }
  report.emplace_back("limit", std::string(sized.limit));
  report.emplace_back("rates", rates);
  report.emplace_back("tiers", std::move(tiers));
  report.emplace_back("steps", std::move(steps));
  cli::print_json(report);
}

void print_as_text(const sizing::Plan& sized, const char* rates) {
  std::vector<std::vector<std::string>> rows;
  for (const sizing::Section& section : sized.sections) {
    if (!section.applies) continue;
    rows.push_back({std::string(section.title), "", ""});
    for (const sizing::Step& step : section.steps) {
      rows.push_back({fmt::format("  {}", step.label), format_figure(step.value, step.unit),
                      "= " + step.arithmetic});
    }
  }
  rows.push_back({"Tiers", "", ""});
  for (const sizing::Tier& tier : sized.tiers) {
    if (tier.holds.empty()) continue;
    rows.push_back({fmt::format("  {}", tier.name), format_figure(tier.bytes, Unit::bytes),
                    fmt::format("= {}", fmt::join(tier.holds, " + "))});
  }
  cli::print_table("<><", rows);
  cli::say(
      "\nThe number of servers is set by {}. This is arithmetic on {} rates, not a measurement.",
      sized.limit, rates);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const sizing::Job job, sizing::job_from(arguments));
  WEFT_ASSIGN(const sizing::Hardware hardware, sizing::hardware_from(arguments));
  const auto print = arguments.has("--json") ? print_as_json : print_as_text;
  print(make_plan(job, hardware), hardware.measured ? "measured" : "assumed");
  return {};
}

}  // namespace

cli::Command plan() {
  return {
      .name = "plan",
      .summary = "Size the storage for a model and a dataset",
      .details =
          "It needs no cluster, and shows its arithmetic. Here a GB is 1000^3 bytes, a GiB\n"
          "1024^3, and a Gb/s an eighth of a GB/s. The hardware's defaults are assumptions.",
      .flags = sizing::plan_flags(),
      .examples = {"weft plan --params 70B --gpus 1024 --keep 24 --copies 2",
                   "weft plan --dataset 2PB --gpus 512 --read-per-gpu 1GB/s --object-rate 1Tb/s",
                   "weft plan --params 8B --bench bench.json --bench-servers 4"},
      .run = run};
}

}  // namespace weft::commands
