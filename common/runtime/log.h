#pragma once

#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <type_traits>

#include <fmt/core.h>

// One line on standard error for each event, from any thread. Each place in the code may log a
// burst, and then a line a second; what it may not is counted.
namespace weft::log {

enum class Level : uint8_t { info, warning, error, off };
enum class Format : uint8_t { text, json };

void set_level(Level level);
void set_format(Format format);

// Whose lines these are, such as "storage 2" of the cluster "lab".
void set_service(std::string service, std::string cluster);

void write(Level level, const std::source_location& place, fmt::string_view pattern,
           fmt::format_args args);

// Logs the counts of suppressed lines that no later line has told of.
void report_suppressed();

// Since the process started, with the suppressed ones.
uint64_t events(Level level);

// A format string, and where it stands.
template <class... Args>
struct Pattern {
  consteval Pattern(const char* literal,
                    std::source_location where = std::source_location::current())
      : text(literal), place(where) {}

  fmt::format_string<Args...> text;
  std::source_location place;
};

template <class... Args>
void info(Pattern<std::type_identity_t<Args>...> pattern, Args&&... args) {
  write(Level::info, pattern.place, pattern.text, fmt::make_format_args(args...));
}

template <class... Args>
void warning(Pattern<std::type_identity_t<Args>...> pattern, Args&&... args) {
  write(Level::warning, pattern.place, pattern.text, fmt::make_format_args(args...));
}

template <class... Args>
void error(Pattern<std::type_identity_t<Args>...> pattern, Args&&... args) {
  write(Level::error, pattern.place, pattern.text, fmt::make_format_args(args...));
}

}  // namespace weft::log
