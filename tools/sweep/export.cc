#include "tools/sweep/export.h"

#include "tools/bench/page.h"

namespace weft::sweep {
namespace {

using bench::Row;
using cli::Json;

// A spreadsheet runs a cell that starts like a formula, quoted or not.
std::string text_cell(std::string_view raw) {
  const std::string text = bench::legible(raw);
  const size_t first = text.find_first_not_of(' ');
  const bool formula = first != std::string::npos && std::string_view("=+-@").contains(text[first]);
  std::string cell = formula ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string number_cell(double number) { return fmt::format("{}", number); }

std::string line_of(const Row& cells) { return fmt::format("{}\n", fmt::join(cells, ",")); }

Row setting_heads(const Grid& grid) {
  Row heads{"title", "mode"};
  for (const Key* key : grid.keys()) heads.emplace_back(key->name);
  return heads;
}

Row setting_cells(const Grid& grid, const Point& point) {
  Row cells{text_cell(grid.title), grid.mode()};
  for (const Key* key : grid.keys()) {
    const Value value = key->get(point);
    cells.push_back(value.number ? number_cell(*value.number) : value.label);
  }
  return cells;
}

Json point_json(const Results& results, size_t point) {
  const Grid& grid = results.grid;
  Json::Object object{{"simulated", grid.simulated},
                      {"settings", results.settings(grid.points[point])},
                      {"repeats", results.outcomes(point).size()}};
  for (const Measure* measure : measures) {
    const auto spread = results.spread(point, *measure);
    object.emplace_back(measure->name, spread ? Json::Object{{"median", spread->median},
                                                             {"min", spread->min},
                                                             {"max", spread->max}}
                                              : Json());
  }
  Json::Array failures;
  for (size_t i = point; i < results.runs.size(); i += grid.points.size()) {
    const Run& run = results.runs[i];
    if (!run.failed()) continue;
    failures.emplace_back(
        Json::Object{{"repeat", run.repeat}, {"error", run.outcome->error().message()}});
  }
  object.emplace_back("failures", failures);
  return object;
}

}  // namespace

std::string points_csv(const Results& results) {
  const Grid& grid = results.grid;
  Row heads = setting_heads(grid);
  heads.emplace_back("repeats");
  for (const Measure* measure : measures) {
    for (const char* part : {"median", "min", "max"}) {
      heads.push_back(fmt::format("{}_{}", measure->name, part));
    }
  }
  std::string csv = line_of(heads);
  for (size_t point = 0; point < grid.points.size(); ++point) {
    Row cells = setting_cells(grid, grid.points[point]);
    cells.push_back(std::to_string(results.outcomes(point).size()));
    for (const Measure* measure : measures) {
      if (const auto spread = results.spread(point, *measure)) {
        cells.insert(cells.end(), {number_cell(spread->median), number_cell(spread->min),
                                   number_cell(spread->max)});
      }
    }
    cells.resize(heads.size());
    csv += line_of(cells);
  }
  return csv;
}

std::string trials_csv(const Results& results) {
  Row heads = setting_heads(results.grid);
  heads.emplace_back("repeat");
  for (const Measure* measure : measures) heads.emplace_back(measure->name);
  heads.emplace_back("error");
  std::string csv = line_of(heads);
  for (const Run& run : results.runs) {
    if (!run.outcome) continue;
    Row cells = setting_cells(results.grid, results.point_of(run));
    cells.push_back(std::to_string(run.repeat));
    for (const Measure* measure : measures) {
      cells.push_back(run.failed() ? "" : number_cell(measure->of(**run.outcome)));
    }
    cells.push_back(run.failed() ? text_cell(run.outcome->error().message()) : "");
    csv += line_of(cells);
  }
  return csv;
}

Json as_json(const Results& results, const std::string& dir) {
  const Grid& grid = results.grid;
  Json::Array points(grid.points.size());
  for (size_t point = 0; point < points.size(); ++point) points[point] = point_json(results, point);
  return Json::Object{{"title", grid.title},           {"mode", grid.mode()},
                      {"simulated", grid.simulated},   {"version", results.origin.version},
                      {"build", results.origin.build}, {"out", dir},
                      {"trials", results.runs.size()}, {"succeeded", results.succeeded()},
                      {"failed", results.failed()},    {"points", points}};
}

}  // namespace weft::sweep
