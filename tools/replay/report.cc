#include "tools/replay/report.h"

#include <algorithm>

#include "common/config/quantity.h"
#include "tools/bench/latency.h"
#include "tools/cli/output.h"
#include "tools/cli/plural.h"
#include "tools/replay/reader.h"

namespace weft::replay {
namespace {

using cli::Json;
using Cells = std::vector<std::string>;

constexpr size_t most_differences = 10;

struct Prepared {
  uint64_t files = 0;
  uint64_t directories = 0;
  uint64_t bytes = 0;
};

Prepared prepared_for(const Plan& plan) {
  Prepared prepared;
  for (const Prop& prop : plan.props) {
    if (prop.path == wings) continue;
    ++(prop.type == Type::directory ? prepared.directories : prepared.files);
    prepared.bytes += prop.data_bytes();
  }
  return prepared;
}

uint64_t bytes_of(const Results& results, Op op) {
  const auto row = results.rows.find(op);
  return row == results.rows.end() ? 0 : row->second.played.bytes;
}

double per_second(uint64_t amount, const Results& results) {
  return amount / in_seconds(std::max(results.elapsed, Duration(1)));
}

std::string result_of(const Step& step, int error, uint64_t bytes) {
  if (error != 0 || !is_any(step.op, Op::read, Op::write)) return result_name(error);
  return fmt::format("{} bytes", bytes);
}

std::string path_of(const Step& step) { return step.path == "." ? "/" : "/" + step.path; }

std::vector<Cells> summary_rows(const Report& report) {
  const Results& results = report.results;
  const Plan& plan = report.script.plan();
  std::vector<Cells> rows;
  rows.push_back({"Played", fmt::format("{} operations on {}, {:.0f} a second", results.operations,
                                        cli::counted(results.threads, "thread"),
                                        per_second(results.operations, results))});
  std::string time = fmt::format("{:.3f} s", in_seconds(results.elapsed));
  time += results.lag ? fmt::format(" at speed {}", *report.speed) : " without pauses";
  if (plan.first_time) time += fmt::format("; the trace took {:.3f} s", in_seconds(plan.span()));
  rows.push_back({"Time", time});
  if (results.lag) {
    rows.push_back({"Late by", fmt::format("{:.1f} ms at p50, {:.1f} ms at p99",
                                           bench::latency_us(*results.lag, 50) / 1e3,
                                           bench::latency_us(*results.lag, 99) / 1e3)});
  }
  for (const auto& [label, op] : {std::pair("Read", Op::read), std::pair("Written", Op::write)}) {
    const uint64_t bytes = bytes_of(results, op);
    if (bytes == 0) continue;
    rows.push_back({label, fmt::format("{}, {}/s", format_rounded_size(bytes),
                                       format_rounded_size(per_second(bytes, results)))});
  }
  if (const auto [files, directories, bytes] = prepared_for(plan); files + directories > 0) {
    rows.push_back({"Prepared", fmt::format("files: {}, directories: {}, data: {}", files,
                                            directories, format_rounded_size(bytes))});
  }
  if (results.added > 0) {
    rows.push_back({"Added", fmt::format("{}, for what the trace leaves out", results.added)});
  }
  for (const auto& [reason, count] : plan.skipped) {
    rows.push_back({"Skipped", fmt::format("{}: {}", reason, count)});
  }
  if (report.script.dropped() > 0) {
    rows.push_back(
        {"Dropped", fmt::format("{}, while the trace was recorded", report.script.dropped())});
  }
  rows.push_back(
      {"Different", results.different == 0 ? "none" : std::to_string(results.different)});
  if (report.kept_directory) rows.push_back({"Kept", cli::printable(*report.kept_directory)});
  return rows;
}

std::vector<Cells> operation_rows(const Results& results) {
  const auto cell = [](const bench::Tally& tally, double percent) {
    return tally.operations == 0 ? "-"
                                 : fmt::format("{:.1f}", bench::latency_us(tally.latency, percent));
  };
  std::vector<Cells> rows{{"Operation", "Count", "Bytes", "p50 us", "p99 us", "Max us", "Trace p50",
                           "Trace p99", "Trace max"}};
  for (const auto& [op, row] : results.rows) {
    const auto& [played, traced] = row;
    rows.push_back({std::string(name_of(op)), std::to_string(played.operations),
                    played.bytes == 0 ? "-" : format_rounded_size(played.bytes), cell(played, 50),
                    cell(played, 99), cell(played, 100), cell(traced, 50), cell(traced, 99),
                    cell(traced, 100)});
  }
  return rows;
}

std::vector<Cells> difference_rows(const Results& results) {
  std::vector<Cells> rows{{"Line", "Operation", "Trace", "Replay", "Path"}};
  for (const auto& [step, outcome] : results.first_differences) {
    rows.push_back({std::to_string(step.line),
                    fmt::format("{}{}", name_of(step.op), step.added ? " (added)" : ""),
                    result_of(step, step.error, step.bytes),
                    result_of(step, outcome.error, outcome.bytes), cli::printable(path_of(step))});
  }
  return rows;
}

}  // namespace

void Results::count(const Step& step, const Outcome& outcome) {
  ++(step.added ? added : operations);
  if (!step.added) {
    Row& row = rows[step.op];
    row.played.count(outcome.bytes, outcome.taken);
    if (step.duration) row.traced.count(step.bytes, *step.duration);
  }
  // A read may get more than it did, since a file is prepared at the largest size that it had.
  const bool fell_short = is_any(step.op, Op::read, Op::write) && outcome.bytes < step.bytes;
  if (outcome.error == step.error && !fell_short) return;
  ++different;
  if (step.error == 0) ++failed;
  const auto line_of = [](const Difference& difference) { return difference.step.line; };
  first_differences.insert(std::ranges::upper_bound(first_differences, step.line, {}, line_of),
                           {step, outcome});
  if (first_differences.size() > most_differences) first_differences.pop_back();
}

void print_report(const Report& report) {
  cli::print_table("<<", summary_rows(report));
  cli::print_line("");
  cli::print_table("<>>>>>>>>", operation_rows(report.results));
  if (report.results.different == 0) return;
  cli::print_line("\nThe first results that differ:");
  cli::print_table("><<<<", difference_rows(report.results));
}

Json as_json(const Report& report) {
  const Results& results = report.results;
  const Plan& plan = report.script.plan();
  Json::Object by_operation;
  for (const auto& [op, row] : results.rows) {
    by_operation.emplace_back(
        name_of(op),
        Json::Object{
            {"count", row.played.operations},
            {"bytes", row.played.bytes},
            {"latency_us", bench::percentiles_us(row.played.latency)},
            {"trace_latency_us",
             row.traced.operations > 0 ? bench::percentiles_us(row.traced.latency) : Json()}});
  }
  Json::Array differences;
  for (const auto& [step, outcome] : results.first_differences) {
    differences.emplace_back(
        Json::Object{{"line", step.line},
                     {"op", std::string(name_of(step.op))},
                     {"added", step.added},
                     {"path", path_of(step)},
                     {"trace", result_of(step, step.error, step.bytes)},
                     {"replay", result_of(step, outcome.error, outcome.bytes)}});
  }
  const Prepared prepared = prepared_for(plan);
  const uint64_t read = bytes_of(results, Op::read);
  const uint64_t written = bytes_of(results, Op::write);
  return Json::Object{{"operations", results.operations},
                      {"threads", results.threads},
                      {"seconds", in_seconds(results.elapsed)},
                      {"trace_seconds", plan.first_time ? Json(in_seconds(plan.span())) : Json()},
                      {"speed", results.lag ? report.speed : std::nullopt},
                      {"late_us", results.lag ? bench::percentiles_us(*results.lag) : Json()},
                      {"operations_per_s", per_second(results.operations, results)},
                      {"read_bytes", read},
                      {"read_bytes_per_s", per_second(read, results)},
                      {"written_bytes", written},
                      {"written_bytes_per_s", per_second(written, results)},
                      {"by_operation", by_operation},
                      {"prepared", Json::Object{{"files", prepared.files},
                                                {"directories", prepared.directories},
                                                {"bytes", prepared.bytes}}},
                      {"added", results.added},
                      {"skipped", Json::counts(plan.skipped)},
                      {"dropped", report.script.dropped()},
                      {"different", results.different},
                      {"failed", results.failed},
                      {"first_differences", differences},
                      {"directory", report.kept_directory}};
}

}  // namespace weft::replay
