#include "tools/sweep/grid.h"

#include <algorithm>
#include <filesystem>

#include "common/config/config.h"
#include "common/config/quantity.h"
#include "common/config/section.h"
#include "tools/bench/page.h"
#include "tools/sweep/plot.h"

namespace weft::sweep {
namespace {

constexpr size_t max_points = 4096;
constexpr uint32_t max_repeats = 100;
constexpr size_t max_title_size = 200;

// Each is a process with buffers of its own. `weft up` has this limit too.
constexpr uint32_t max_local_processes = 64;

// A key's entry in the file.
struct Entry {
  const Key* key;
  const toml::node* node;
};

Failure refuse(const Key& key, const toml::node& node, std::string_view why) {
  return fail(EINVAL, "{}:{}: {}: {}", *node.source().path, node.source().begin.line, key.name,
              why);
}

Result<std::string> text_of(const toml::node& node) {
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* on = node.as_boolean()) return on->get() ? "true" : "false";
  const auto* text = node.as_string();
  if (text == nullptr) return fail(EINVAL, "it takes a number or text, or a list of those");
  if (text->get().empty()) return fail(EINVAL, "it is empty");
  if (text->get().contains('\0')) return fail(EINVAL, "it holds a control character");
  return text->get();
}

Status set(const Key& key, const toml::node& node, bool simulated, Point& point) {
  WEFT_ASSIGN(const std::string text, text_of(node));
  WEFT_TRY(key.set(point, text));
  const sim::Trial& trial = point.trial;
  if (!simulated && std::max({trial.clients, trial.servers, trial.shards}) > max_local_processes) {
    return fail(EINVAL, "a local cluster has at most {}", max_local_processes);
  }
  return {};
}

// Multiplies the grid's points by the entry's values.
Status add_axis(const Entry& entry, Grid& grid) {
  const Key& key = *entry.key;
  std::vector<const toml::node*> nodes{entry.node};
  if (const toml::array* list = entry.node->as_array()) {
    nodes.clear();
    for (const toml::node& element : *list) nodes.push_back(&element);
  }
  if (nodes.empty()) return refuse(key, *entry.node, "the list is empty");
  if (const size_t count = grid.points.size() * nodes.size(); count > max_points) {
    return refuse(key, *entry.node,
                  fmt::format("this list makes {} points, and the most is {}", count, max_points));
  }

  std::vector<Point> points;
  for (const Point& base : grid.points) {
    for (const toml::node* node : nodes) {
      const Status taken = set(key, *node, grid.simulated, points.emplace_back(base));
      if (!taken) return refuse(key, *node, taken.error().message());
    }
  }
  Axis& axis = grid.axes.emplace_back(&key, std::vector<Value>());
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Value value = key.get(points[i]);
    if (std::ranges::count(axis.values, value) > 0) {
      return refuse(key, *nodes[i], value.label + " is in the list twice");
    }
    axis.values.push_back(value);
  }
  grid.points = std::move(points);
  return {};
}

Status check_keys(const Section& top) {
  std::vector<std::string_view> outer{"title", "mode", "repeats", "timeout", "model", "plot"};
  std::vector<std::string_view> inner;
  for (const Key& key : all_keys()) (key.in_model() ? inner : outer).push_back(key.short_name());
  for (const std::string_view name : inner) {
    if (top.has(name)) return top.refuse(name, "it belongs under [model]");
  }
  WEFT_TRY(top.allow_only(outer));

  for (const std::string_view table : {"model", "plot"}) {
    if (!top.has(table)) continue;
    WEFT_ASSIGN(const Section section, top.section(table));
    for (const std::string_view name : outer) {
      if (section.has(name)) return section.refuse(name, "it belongs above the first [table]");
    }
    if (table == "plot") inner = {"x", "series", "y", "scale"};
    WEFT_TRY(section.allow_only(inner));
  }
  return {};
}

// The index of the key's value among the names.
Result<size_t> choice(const Section& section, std::string_view key,
                      const std::vector<std::string_view>& names) {
  WEFT_ASSIGN(const std::string text, section.text(key));
  const auto found = std::ranges::find(names, text);
  if (found != names.end()) return found - names.begin();
  return section.refuse(key, fmt::format(R"("{}" is none of {})", text, fmt::join(names, ", ")));
}

Status read_head(const Section& top, Grid& grid) {
  if (top.has("title")) {
    WEFT_ASSIGN(grid.title, top.text("title"));
    if (grid.title.size() > max_title_size) {
      return top.refuse("title", fmt::format("it is longer than {} bytes", max_title_size));
    }
  }
  grid.title = bench::legible(grid.title);
  if (top.has("mode")) {
    WEFT_ASSIGN(const size_t mode, choice(top, "mode", {"simulated", "local"}));
    grid.simulated = mode == 0;
  }
  if (!grid.simulated && top.has("model")) {
    return top.refuse("model", R"(only the simulator has one, and the mode is "local")");
  }
  if (top.has("repeats")) {
    WEFT_ASSIGN(grid.repeats, top.integer("repeats", 1, max_repeats));
  }
  if (top.has("timeout")) {
    WEFT_ASSIGN(const std::string text, top.text_or_number("timeout"));
    const Result<Duration> timeout = parse_duration(text);
    if (!timeout) return top.refuse("timeout", timeout.error().message());
    if (*timeout < 1ms || *timeout > 720h) return top.refuse("timeout", "it is from 1ms to 720h");
    grid.timeout = *timeout;
  }
  return {};
}

Status read_axes(const toml::table& table, Grid& grid) {
  std::vector<Entry> entries;
  for (const Key& key : all_keys()) {
    if (const toml::node* node = table.at_path(key.name).node()) entries.push_back({&key, node});
  }
  if (entries.empty()) {
    return fail(EINVAL, "{}:1: the grid gives nothing to run, such as servers = [1, 2, 4]",
                *table.source().path);
  }
  std::ranges::sort(entries, std::less(), [](auto& entry) { return entry.node->source().begin; });
  grid.points.resize(1);
  for (const Entry& entry : entries) WEFT_TRY(add_axis(entry, grid));
  return {};
}

size_t likeliest_x(const Grid& grid) {
  const auto merit = [&grid](const Axis& axis) {
    const auto index = static_cast<size_t>(&axis - grid.axes.data());
    const bool numeric = std::ranges::any_of(axis.values, [](auto& v) { return !!v.number; });
    return std::tuple(index != grid.series, axis.varies(), numeric, axis.key->name != "workload",
                      axis.values.size());
  };
  return std::ranges::max_element(grid.axes, {}, merit) - grid.axes.begin();
}

std::optional<size_t> likeliest_series(const Grid& grid) {
  for (size_t i = 0; i < grid.axes.size(); ++i) {
    const Axis& axis = grid.axes[i];
    if (i == grid.x || axis.key->name == "workload") continue;
    if (axis.varies() && axis.values.size() <= max_series) return i;
  }
  return std::nullopt;
}

Status read_plot(const Section& plot, Grid& grid) {
  std::vector<std::string_view> names(grid.axes.size());
  std::ranges::transform(grid.axes, names.begin(), [](auto& a) { return a.key->short_name(); });
  if (plot.has("series")) {
    WEFT_ASSIGN(grid.series, choice(plot, "series", names));
    if (grid.axes[*grid.series].values.size() > max_series) {
      return plot.refuse("series", fmt::format("a plot has at most {} lines", max_series));
    }
  }
  WEFT_ASSIGN(grid.x, plot.has("x") ? choice(plot, "x", names) : likeliest_x(grid));
  if (grid.series == grid.x) return plot.refuse("series", "that key is already along the bottom");
  if (!grid.series) grid.series = likeliest_series(grid);

  if (plot.has("y")) {
    names.resize(measures.size());
    std::ranges::transform(measures, names.begin(), &Measure::name);
    WEFT_ASSIGN(const size_t y, choice(plot, "y", names));
    grid.y = measures.at(y);
    const auto moves_data = [](const Point& point) {
      return sim::moves_data(point.trial.workload);
    };
    if (grid.y == &data_rate && !std::ranges::all_of(grid.points, moves_data)) {
      return plot.refuse("y", "a workload of this grid moves no data");
    }
  }
  if (plot.has("scale")) {
    WEFT_ASSIGN(const size_t scale, choice(plot, "scale", {"linear", "log"}));
    grid.log_scale = scale == 1;
  }
  return {};
}

Result<Grid> parse_grid(const std::string& path) {
  WEFT_ASSIGN(const std::string text, read_config_text(path));
  WEFT_ASSIGN(const toml::table table, parse_toml(text, path));
  const Section top(table);
  Grid grid{.title = std::filesystem::path(path).stem()};
  WEFT_TRY(check_keys(top));
  WEFT_TRY(read_head(top, grid));
  WEFT_TRY(read_axes(table, grid));
  const toml::table none;
  WEFT_TRY(read_plot(top.section("plot").value_or(Section(none)), grid));
  return grid;
}

}  // namespace

std::vector<const Key*> Grid::keys() const {
  std::vector<const Key*> used;
  for (const Key& key : all_keys()) {
    if (simulated || !key.in_model()) used.push_back(&key);
  }
  return used;
}

std::string Grid::describe(const Point& point) const {
  std::vector<std::string> parts;
  for (const Axis& axis : axes) {
    if (!axis.varies() && points.size() > 1) continue;
    parts.push_back(fmt::format("{} {}", axis.key->short_name(), axis.key->get(point).label));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Result<Grid> read_grid(const std::string& path) {
  Result<Grid> grid = parse_grid(path);
  if (!grid) return fail(grid.error().code, "{}", bench::legible(grid.error().message()));
  return grid;
}

}  // namespace weft::sweep
