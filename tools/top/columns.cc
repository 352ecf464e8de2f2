#include "tools/top/columns.h"

#include <algorithm>

#include "common/runtime/printable.h"

namespace weft::top {
namespace {

using cli::Json;

enum class Unit : uint8_t { bytes, count, milliseconds, share };

struct Column {
  std::string_view heading;
  std::string_view key;
  Unit unit;
};

// In the order of Figure.
constexpr std::array<Column, figure_count> columns{{{"READ", "read_bytes_per_s", Unit::bytes},
                                                    {"WRITE", "written_bytes_per_s", Unit::bytes},
                                                    {"OPS", "operations_per_s", Unit::count},
                                                    {"CHANGE", "changes_per_s", Unit::count},
                                                    {"MEAN", "mean_ms", Unit::milliseconds},
                                                    {"P99", "p99_ms", Unit::milliseconds},
                                                    {"WAIT", "wait_ms", Unit::milliseconds},
                                                    {"ACTIVE", "active", Unit::count},
                                                    {"QUEUED", "queued", Unit::count},
                                                    {"CACHE", "cache_hit_share", Unit::share},
                                                    {"NAMES", "name_hit_share", Unit::share},
                                                    {"CPU", "cpu_share", Unit::share},
                                                    {"FAULTS", "faults_per_s", Unit::count}}};

const Column& column_of(Figure figure) { return columns.at(std::to_underlying(figure)); }

// To three digits or fewer, in the first unit that allows it.
std::string scaled(double value, double step, std::initializer_list<std::string_view> units) {
  for (const std::string_view unit : units) {
    if (value > 0 && value < 9.95) return fmt::format("{:.1f}{}", value, unit);
    if (value < 999.5) return fmt::format("{:.0f}{}", value, unit);
    value /= step;
  }
  return "huge";
}

bool is_gauge(Figure figure) { return figure == Figure::running || figure == Figure::queued; }

std::string lower_case(std::string_view heading) {
  std::string text(heading);
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  return text;
}

Json json_of(const Row& row, View view) {
  Json::Object object{{"name", row.name}};
  if (view == View::client) {
    object.emplace_back("session", fmt::format("{:016x}", row.id));
    object.emplace_back("pid", row.pid);
  } else if (view != View::job) {
    object.emplace_back("id", row.id);
  }
  if (view != View::job) {
    object.emplace_back("state", std::string(name_of(row.state)));
    object.emplace_back("seconds", row.seconds);
  }
  for (const Figure figure : figures_of(view)) {
    const std::optional<double> value = row[figure];
    const bool whole = value && is_gauge(figure) && *value < 0x1p63;
    object.emplace_back(column_of(figure).key,
                        whole ? Json(static_cast<uint64_t>(*value)) : Json(value));
  }
  return object;
}

}  // namespace

std::string_view name_of(View view) {
  constexpr std::array names{"job", "client", "server", "shard"};
  return names.at(std::to_underlying(view));
}

std::string_view name_of(State state) {
  constexpr std::array names{"up", "starting", "faulty", "silent", "down"};
  return names.at(std::to_underlying(state));
}

std::span<const Figure> figures_of(View view) {
  using enum Figure;
  static constexpr std::array job{read_rate, write_rate, operation_rate, wait_ms, queued};
  static constexpr std::array client{read_rate, write_rate,      operation_rate, mean_ms,
                                     p99_ms,    cache_hit_share, name_hit_share, running,
                                     cpu_share, fault_rate};
  static constexpr std::array server{read_rate, write_rate, operation_rate, mean_ms,   p99_ms,
                                     wait_ms,   queued,     running,        cpu_share, fault_rate};
  static constexpr std::array shard{operation_rate, change_rate, mean_ms,   p99_ms,
                                    running,        cpu_share,   fault_rate};
  const std::array<std::span<const Figure>, views.size()> all{job, client, server, shard};
  return all.at(std::to_underlying(view));
}

std::string_view heading_of(Figure figure) { return column_of(figure).heading; }

std::string text_of(Figure figure, std::optional<double> value) {
  if (!value) return "-";
  if (*value == 0 && column_of(figure).unit != Unit::share) return "0";
  switch (column_of(figure).unit) {
    case Unit::bytes:
      return scaled(*value, 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
    case Unit::count:
      if (is_gauge(figure) && *value < 1000) return fmt::format("{:.0f}", *value);
      return scaled(*value, 1000, {"", "k", "M", "G"});
    case Unit::milliseconds:
      return scaled(*value * 1000, 1000, {"us", "ms", "s"});
    case Unit::share:
      return fmt::format("{:.0f}%", *value * 100);
  }
  std::unreachable();
}

Result<View> parse_view(std::string_view text) {
  for (const View view : views) {
    if (name_of(view) == text) return view;
  }
  return fail(EINVAL, R"("{}" is not job, client, server or shard)", printable(text));
}

Result<std::optional<Figure>> parse_sort(std::string_view text) {
  std::string known = "name";
  if (text == known) return std::nullopt;
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string name = lower_case(columns.at(i).heading);
    if (text == name) return static_cast<Figure>(i);
    known += ", " + name;
  }
  return fail(EINVAL, R"("{}" is not one of {})", printable(text), known);
}

std::vector<const Row*> sorted_rows(const Frame& frame, View view, const Choice& choice) {
  std::vector<const Row*> rows;
  rows.reserve(frame[view].size());
  for (const Row& row : frame[view]) rows.push_back(&row);
  if (!choice.sort || std::ranges::count(figures_of(view), *choice.sort) == 0) {
    if (choice.reversed) std::ranges::reverse(rows);
    return rows;
  }
  // The frame has them in order of name, so their addresses break ties.
  std::ranges::sort(rows, {}, [&choice](const Row* row) {
    const std::optional<double> value = (*row)[*choice.sort];
    return std::tuple(!value, value.value_or(0) * (choice.reversed ? 1 : -1), row);
  });
  return rows;
}

Json json_of(const Frame& frame, const Choice& choice) {
  Json::Object object{{"cluster", frame.cluster},
                      {"unix_seconds", frame.unix_seconds},
                      {"unanswered", Json::list(frame.unanswered)}};
  for (const View view : views) {
    if (!choice.shows(view)) continue;
    Json::Array rows;
    for (const Row* row : sorted_rows(frame, view, choice)) rows.push_back(json_of(*row, view));
    object.emplace_back(fmt::format("{}s", name_of(view)), std::move(rows));
  }
  return object;
}

}  // namespace weft::top
