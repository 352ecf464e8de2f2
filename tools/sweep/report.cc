#include "tools/sweep/report.h"

#include <algorithm>
#include <map>

#include "tools/bench/page.h"
#include "tools/cli/output.h"
#include "tools/sweep/plot.h"

namespace weft::sweep {
namespace {

using bench::escape_html;
using bench::figure;
using bench::Row;

constexpr std::string_view simulated_notice =
    "Simulated: Weft's code ran on modelled links, drives and CPUs. No figure here is measured.";

std::string provenance(const Results& results) {
  if (results.grid.simulated) return std::string(simulated_notice);
  return fmt::format("Measured on one machine, {}, whose cores and drive all processes shared.",
                     bench::legible(results.origin.host));
}

// Empty if they all succeeded.
std::string shortfall(const Results& results) {
  const size_t total = results.runs.size();
  const size_t waiting = total - results.succeeded() - results.failed();
  if (results.succeeded() == total) return "";
  return fmt::format("Incomplete: of {} trials, {} failed and {} did not run.", total,
                     results.failed(), waiting);
}

std::string bars_legend(const Grid& grid) {
  if (grid.repeats == 1) return "Each point ran once, so there are no error bars.";
  return fmt::format("Marks are medians of {} {}. Bars span the least to the greatest.",
                     grid.repeats, grid.simulated ? "seeds" : "repeats");
}

struct Table {
  std::string alignment;
  std::vector<Row> rows;
};

Table figures(const Results& results) {
  const Grid& grid = results.grid;
  Table table{.rows = std::vector<Row>(grid.points.size() + 1)};
  const auto add_column = [&](std::string_view head, char alignment, const auto& cell) {
    table.alignment += alignment;
    table.rows[0].emplace_back(head);
    for (size_t i = 0; i < grid.points.size(); ++i) table.rows[i + 1].push_back(cell(i));
  };
  const auto part = [&](const Measure* measure, double bench::Spread::* member) {
    return [&, measure, member](size_t i) {
      const auto spread = results.spread(i, measure ? *measure : rate_of(grid.points[i]));
      return spread ? figure((*spread).*member) : "-";
    };
  };
  for (const Axis& axis : grid.axes) {
    if (!axis.varies()) continue;
    add_column(axis.key->short_name(), axis.values[0].number ? '>' : '<',
               [&](size_t i) { return axis.key->get(grid.points[i]).label; });
  }
  add_column(grid.simulated ? "Simulated s" : "Seconds", '>',
             part(&seconds, &bench::Spread::median));
  add_column("Min", '>', part(&seconds, &bench::Spread::min));
  add_column("Max", '>', part(&seconds, &bench::Spread::max));
  add_column(grid.simulated ? "Simulated rate" : "Rate", '>',
             part(nullptr, &bench::Spread::median));
  add_column("Unit", '<', [&](size_t i) {
    return std::string(&rate_of(grid.points[i]) == &data_rate ? "MiB/s" : "ops/s");
  });
  add_column("Repeats", '>', [&](size_t i) { return std::to_string(results.outcomes(i).size()); });
  return table;
}

// Such as "servers=4, bytes=1 GiB", of the axes that are wanted.
std::string name_values(const Grid& grid, const Point& point, const auto& wanted) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < grid.axes.size(); ++i) {
    const Key& key = *grid.axes[i].key;
    if (i == grid.x || i == grid.series || !wanted(grid.axes[i])) continue;
    std::string label = key.get(point).label;
    std::erase(label, ' ');  // So that no line ends within it.
    parts.push_back(fmt::format("{}={}", key.short_name(), label));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

size_t index_on(const Axis& axis, const Point& point) {
  return std::ranges::find(axis.values, axis.key->get(point)) - axis.values.begin();
}

const Measure& measure_for(const Grid& grid, const std::vector<size_t>& points) {
  if (grid.y != nullptr) return *grid.y;
  const Measure& rate = rate_of(grid.points[points[0]]);
  const bool alike =
      std::ranges::all_of(points, [&](size_t i) { return &rate_of(grid.points[i]) == &rate; });
  return alike ? rate : seconds;
}

// Over the whole grid, so that plots side by side can be compared.
bench::Spread span_of(const Results& results, const Measure& measure) {
  std::vector<double> values;
  for (const Run& run : results.runs) {
    const bool fits = results.grid.y != nullptr || &measure == &seconds ||
                      &measure == &rate_of(results.grid.points[run.point]);
    const double value = fits && run.succeeded() ? measure.of(**run.outcome) : 0;
    if (value > 0) values.push_back(value);
  }
  return bench::spread_of(values.empty() ? std::vector{1.0} : values);
}

// Of points that differ only along x and by series.
Plot plot_of(const Results& results, const std::vector<size_t>& points) {
  const Grid& grid = results.grid;
  const Point& first = grid.points[points[0]];
  const Axis& x = grid.axes[grid.x];
  const Measure& measure = measure_for(grid, points);
  Plot plot{
      .title = grid.title,
      .subtitle = name_values(grid, first, [](const Axis& axis) { return axis.varies(); }),
      .notice = grid.simulated ? "Simulated, not measured" : "",
      .x_title = std::string(x.key->short_name()),
      .y_title = fmt::format("{}, {}", measure.unit, grid.simulated ? "simulated" : "measured"),
      .notes = {bars_legend(grid),
                name_values(grid, first, [](const Axis& axis) { return !axis.varies(); })},
      .log_scale = grid.log_scale,
      .span = span_of(results, measure),
      .x = x.values};

  const std::vector<std::optional<bench::Spread>> none(x.values.size());
  if (grid.series) {
    plot.legend_title = grid.axes[*grid.series].key->short_name();
    for (const Value& value : grid.axes[*grid.series].values) {
      plot.series.push_back({.label = value.label, .marks = none});
    }
  } else {
    plot.series.push_back({.marks = none});
  }
  size_t missing = 0;
  for (const size_t i : points) {
    const size_t series = grid.series ? index_on(grid.axes[*grid.series], grid.points[i]) : 0;
    plot.series[series].marks[index_on(x, grid.points[i])] = results.spread(i, measure);
    missing += grid.repeats - results.outcomes(i).size();
  }
  if (missing > 0) {
    plot.notes.push_back(fmt::format("Trials that failed or did not run: {} of {}.", missing,
                                     points.size() * grid.repeats));
  }
  return plot;
}

std::string html_failures(const Results& results) {
  std::string items;
  for (const Run& run : results.runs) {
    if (!run.failed()) continue;
    items += fmt::format("<li>{}, repeat {}: {}</li>\n",
                         escape_html(results.grid.describe(results.grid.points[run.point])),
                         run.repeat, escape_html(run.outcome->error().message()));
  }
  return items.empty() ? "" : "<h2>Failures</h2>\n<ul>\n" + items + "</ul>\n";
}

std::vector<Row> setting_rows(const Grid& grid, bool of_model) {
  std::vector<Row> rows;
  for (const Key* key : grid.keys()) {
    if (key->in_model() != of_model) continue;
    const auto axis = std::ranges::find(grid.axes, key, &Axis::key);
    const std::vector<Value> values =
        axis == grid.axes.end() ? std::vector{key->get(grid.points[0])} : axis->values;
    std::string labels;
    for (const Value& value : values) labels += (labels.empty() ? "" : ", ") + value.label;
    rows.push_back({std::string(key->short_name()), labels});
  }
  return rows;
}

}  // namespace

void print_report(const Results& results) {
  const Table table = figures(results);
  cli::say("{}\n{}\n", results.grid.title, provenance(results));
  cli::print_table(table.alignment, table.rows);
  cli::print_line("\nThe time and the rate are medians of the repeats.");
  if (const std::string lack = shortfall(results); !lack.empty()) cli::print_line(lack);
}

std::vector<std::string> svg_plots(const Results& results) {
  const Grid& grid = results.grid;
  std::map<std::vector<size_t>, std::vector<size_t>> groups;
  for (size_t point = 0; point < grid.points.size(); ++point) {
    std::vector<size_t> rest;
    for (size_t i = 0; i < grid.axes.size(); ++i) {
      if (i != grid.x && i != grid.series)
        rest.push_back(index_on(grid.axes[i], grid.points[point]));
    }
    groups[rest].push_back(point);
  }
  std::vector<std::string> plots;
  plots.reserve(groups.size());
  for (const auto& [rest, points] : groups) plots.push_back(as_svg(plot_of(results, points)));
  return plots;
}

std::string as_html(const Results& results, const std::vector<std::string>& plots) {
  const Grid& grid = results.grid;
  std::string html;
  for (const std::string& notice : {provenance(results), shortfall(results)}) {
    if (!notice.empty()) html += fmt::format("<p class=\"notice\">{}</p>\n", escape_html(notice));
  }
  for (const std::string& plot : plots) html += "<figure>" + plot + "</figure>\n";

  const Table table = figures(results);
  html += "<h2>Figures</h2>\n<p>The time and the rate are medians of the repeats.</p>\n";
  html += bench::html_table(table.alignment, table.rows) + html_failures(results);

  std::vector<Row> settings = setting_rows(grid, false);
  settings.push_back({"repeats", std::to_string(grid.repeats)});
  settings.push_back(
      {"weft", fmt::format("{}, build {}", results.origin.version, results.origin.build)});
  html += "<h2>Settings</h2>\n" + bench::html_facts(settings);
  if (grid.simulated) html += "<h2>Model</h2>\n" + bench::html_facts(setting_rows(grid, true));
  return bench::html_page(grid.title + (grid.simulated ? " (simulated)" : ""), html);
}

}  // namespace weft::sweep
