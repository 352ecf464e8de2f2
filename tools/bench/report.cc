#include "tools/bench/report.h"

#include <algorithm>
#include <array>
#include <optional>

#include "tools/bench/latency.h"
#include "tools/bench/page.h"
#include "tools/cli/output.h"

namespace weft::bench {
namespace {

using cli::Json;

constexpr std::string_view legend =
    "Rates are the median of the repeats. CPU is in seconds for each GiB, or for each million "
    "operations.";
constexpr std::string_view disclaimer =
    "Training is emulated. This is no official MLPerf Storage result.";

constexpr std::string_view result_alignment = "<>><>>>>>>>>";

struct Summary {
  const char* unit = "";
  Spread rate;
  double operations_per_second = 0;
  double cpu_divisor = 1;  // GiB, or millions of operations.
  std::optional<double> node_cpu_seconds;
  std::optional<double> utilisation_percent;
};

Summary summarise(const Measurement& measurement) {
  const Tally& total = measurement.total;
  const bool by_bytes = measurement.phase.by_bytes;
  const double amount = by_bytes ? static_cast<double>(total.bytes) / mib : total.operations;
  std::vector<double> rates = measurement.seconds;
  for (double& rate : rates) rate = amount / measurement.seconds.size() / rate;
  Summary summary{.unit = by_bytes ? "MiB/s" : "ops/s",
                  .rate = spread_of(rates),
                  .cpu_divisor = amount / (by_bytes ? 1024 : 1e6)};
  summary.operations_per_second = summary.rate.median * total.operations / amount;
  // The kernel counts a node's time in ticks of 10 ms, which say nothing of a short phase.
  if (spread_of(measurement.seconds).median >= 0.25)
    summary.node_cpu_seconds = total.node_cpu_seconds;
  if (total.compute_seconds > 0) {
    summary.utilisation_percent =
        100 * total.compute_seconds / (total.compute_seconds + total.stall_seconds);
  }
  return summary;
}

bool has_training(const Report& report) {
  return std::ranges::any_of(report.measurements,
                             [](const Measurement& m) { return m.total.compute_seconds > 0; });
}

std::vector<Row> setting_rows(const Report& report) {
  std::vector<Row> rows;
  rows.reserve(report.facts.size() + report.directories.size());
  for (const auto& [key, value] : report.facts) rows.push_back({key, value});
  for (size_t i = 0; i < report.directories.size(); ++i) {
    const auto& [path, mount] = report.directories[i];
    rows.push_back({fmt::format("dir {}", i + 1), legible(fmt::format("{} ({})", path, mount))});
  }
  return rows;
}

std::vector<Row> result_rows(const Report& report) {
  std::vector<Row> rows{{"Phase", "Dir", "Rate", "Unit", "Min", "Max", "p50 us", "p99 us",
                         "p99.9 us", "Rank CPU", "Node CPU"}};
  if (has_training(report)) rows.front().emplace_back("Utilisation");
  for (const Measurement& m : report.measurements) {
    const Summary s = summarise(m);
    rows.push_back({m.phase.name, std::to_string(m.directory + 1), figure(s.rate.median), s.unit,
                    figure(s.rate.min), figure(s.rate.max), figure(latency_us(m.total.latency, 50)),
                    figure(latency_us(m.total.latency, 99)),
                    figure(latency_us(m.total.latency, 99.9)),
                    figure(m.total.rank_cpu_seconds / s.cpu_divisor),
                    s.node_cpu_seconds ? figure(*s.node_cpu_seconds / s.cpu_divisor) : "-"});
    if (s.utilisation_percent) rows.back().push_back(figure(*s.utilisation_percent) + "%");
    rows.back().resize(rows.front().size(), "-");
  }
  return rows;
}

// A bar for each directory, with a line from its slowest repeat to its fastest. The words are
// outside the SVG, so that they wrap, and keep their size on a narrow screen.
std::string plot(const Report& report, std::span<const Measurement> bars) {
  constexpr std::array colours{"#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#999999"};
  double most = 0;
  for (const Measurement& bar : bars) most = std::max(most, summarise(bar).rate.max);
  const double percent = 100 / most;
  std::string html =
      fmt::format("<figure><figcaption><b>{}</b>: {}</figcaption>\n",
                  escape_html(bars.front().phase.name), escape_html(bars.front().phase.detail));
  for (const Measurement& bar : bars) {
    const Summary s = summarise(bar);
    html += fmt::format(R"(<div class="label"><span>{}</span><b>{} {}</b></div>)"
                        R"(<svg height="18"><rect height="18" width="{:.1f}%" fill="{}"/>)"
                        R"(<line y1="9" y2="9" x1="{:.1f}%" x2="{:.1f}%" stroke="#222"/></svg>)",
                        escape_html(report.directories[bar.directory].path), figure(s.rate.median),
                        s.unit, s.rate.median * percent, colours[bar.directory % colours.size()],
                        s.rate.min * percent, s.rate.max * percent);
  }
  return html + "</figure>\n";
}

}  // namespace

void print_report(const Report& report) {
  cli::print_table("<<", setting_rows(report));
  cli::print_line("");
  cli::print_table(result_alignment, result_rows(report));
  cli::say("\n{}", legend);
  if (has_training(report)) cli::print_line(disclaimer);
}

Json as_json(const Report& report) {
  Json::Array directories;
  for (const auto& [path, mount] : report.directories) {
    directories.emplace_back(Json::Object{{"path", path}, {"mount", mount}});
  }
  Json::Array results;
  for (const Measurement& m : report.measurements) {
    const Summary s = summarise(m);
    results.emplace_back(Json::Object{
        {"phase", m.phase.name},
        {"path", report.directories[m.directory].path},
        {"each_rank", m.phase.detail},
        {"bytes", m.total.bytes},
        {"operations", m.total.operations},
        {"seconds", Json::list(m.seconds)},
        {"unit", s.unit},
        {"rate", Json::Object{{"median", s.rate.median}, {"min", s.rate.min}, {"max", s.rate.max}}},
        {"operations_per_second", s.operations_per_second},
        {"latency_us", percentiles_us(m.total.latency)},
        {"rank_cpu_seconds", m.total.rank_cpu_seconds},
        {"node_cpu_seconds", s.node_cpu_seconds},
        {"utilisation_percent", s.utilisation_percent}});
  }
  return Json::Object{{"settings", Json::Object(report.facts.begin(), report.facts.end())},
                      {"directories", directories},
                      {"results", results},
                      {"note", has_training(report) ? Json(std::string(disclaimer)) : Json()}};
}

std::string as_html(const Report& report) {
  std::string html =
      "<h2>Rates</h2>\n<p>Longer is better. A bar and its figure are the median, and a line spans "
      "the repeats. Sizes are for each rank.</p>\n";
  const std::span all(report.measurements);
  for (size_t i = 0; i < all.size(); i += report.directories.size()) {
    html += plot(report, all.subspan(i, report.directories.size()));
  }
  html += fmt::format("<h2>Figures</h2>\n{}<p>{} {}</p>\n<h2>Settings</h2>\n{}",
                      html_table(result_alignment, result_rows(report)), legend,
                      has_training(report) ? disclaimer : "", html_facts(setting_rows(report)));
  return html_page("weft bench", html);
}

}  // namespace weft::bench
