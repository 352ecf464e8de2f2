#include "common/runtime/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "common/runtime/clock.h"
#include "common/runtime/printable.h"

namespace weft::log {
namespace {

constexpr int burst_lines = 50;
constexpr Duration line_interval = 1s;
constexpr size_t max_text_size = 4096;
constexpr std::array<std::string_view, 3> level_names{"info", "warning", "error"};

std::atomic<Level> threshold = Level::info;
std::array<std::atomic<uint64_t>, level_names.size()> event_counts{};

// A place in the code that has logged.
struct Place {
  // Each line costs an interval, and a burst's worth may be owed.
  bool may_log(Instant time) {
    if (paid_until > time + ((burst_lines - 1) * line_interval)) return false;
    paid_until = std::max(paid_until, time) + line_interval;
    return true;
  }

  Level level = Level::info;
  std::string_view pattern;
  Instant paid_until;
  uint64_t suppressed = 0;
};

struct Event {
  Level level = Level::info;
  std::string_view pattern;
  std::string message;
  std::vector<std::string> values;
  uint64_t suppressed = 0;
};

struct State {
  State() { logger.set_pattern("%v"); }

  spdlog::logger logger{"", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  std::mutex mutex;  // Guards the rest.
  Format format = Format::text;
  std::string service = "weft";
  std::string cluster;
  std::map<std::pair<std::string_view, uint32_t>, Place> places;  // By file and line.
};

// It is never destroyed, since threads may log while the process exits.
State& state() {
  static auto* const only = new State;
  return *only;
}

std::string clean(std::string_view text) {
  return printable(text.substr(0, max_text_size)) + (text.size() > max_text_size ? "..." : "");
}

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : clean(text)) {
    if (c == '"' || c == '\\') result += '\\';
    result += c;
  }
  return result + '"';
}

std::string timestamp() {
  const Duration time = std::chrono::system_clock::now().time_since_epoch();
  const std::time_t seconds = time / 1s;
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &parts);
  return fmt::format("{}.{:03}Z", text.data(), (time % 1s) / 1ms);
}

std::string as_text(const State& log, const Event& event) {
  return fmt::format("{} {} {}: {}{}", timestamp(), level_names.at(std::to_underlying(event.level)),
                     log.service, clean(event.message),
                     event.suppressed == 0 ? "" : fmt::format(" suppressed={}", event.suppressed));
}

std::string as_json(const State& log, const Event& event) {
  std::string values;
  for (const std::string& value : event.values) {
    values += values.empty() ? "" : ",";
    values += json_string(value);
  }
  return fmt::format(R"({{"time":"{}","level":"{}","service":{},"cluster":{},"pid":{},)"
                     R"("message":{},"event":{},"values":[{}],"suppressed":{}}})",
                     timestamp(), level_names.at(std::to_underlying(event.level)),
                     json_string(log.service), json_string(log.cluster), ::getpid(),
                     json_string(event.message), json_string(event.pattern), values,
                     event.suppressed);
}

void print(State& log, const Event& event) {
  const std::string line = log.format == Format::json ? as_json(log, event) : as_text(log, event);
  log.logger.log(spdlog::level::info, spdlog::string_view_t(line));
}

}  // namespace

void set_level(Level level) { threshold = level; }

void set_format(Format format) {
  const std::scoped_lock lock(state().mutex);
  state().format = format;
}

void set_service(std::string service, std::string cluster) {
  const std::scoped_lock lock(state().mutex);
  state().service = std::move(service);
  state().cluster = std::move(cluster);
}

void write(Level level, const std::source_location& place, fmt::string_view pattern,
           fmt::format_args args) {
  ++event_counts.at(std::to_underlying(level));
  if (level < threshold) return;
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  Place& known = log.places[{place.file_name(), place.line()}];
  known.level = level;
  known.pattern = std::string_view(pattern.data(), pattern.size());
  if (!known.may_log(std::chrono::steady_clock::now())) {
    ++known.suppressed;
    return;
  }

  Event event{.level = level,
              .pattern = known.pattern,
              .message = fmt::vformat(pattern, args),
              .values = {},
              .suppressed = std::exchange(known.suppressed, 0)};
  for (int i = 0; log.format == Format::json && args.get(i); ++i) {
    event.values.push_back(fmt::vformat(fmt::format("{{{}}}", i), args));
  }
  print(log, event);
}

void report_suppressed() {
  State& log = state();
  const std::scoped_lock lock(log.mutex);
  for (auto& [where, place] : log.places) {
    if (place.suppressed == 0) continue;
    print(log, {.level = place.level,
                .pattern = place.pattern,
                .message = fmt::format("more lines from {}:{}, of the form: {}", where.first,
                                       where.second, place.pattern),
                .values = {},
                .suppressed = std::exchange(place.suppressed, 0)});
  }
}

uint64_t events(Level level) { return event_counts.at(std::to_underlying(level)); }

}  // namespace weft::log
