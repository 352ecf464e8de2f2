#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/result.h"

// How a command declares what it takes, and gets what was typed.
namespace weft::cli {

// Error codes beside the errnos.
inline constexpr int bad_usage = -1;         // Exit status 2.
inline constexpr int already_reported = -2;  // Exit status 1, with nothing more to print.

struct Flag {
  std::string_view names;  // Such as "-c,--stripe-count". The first long name is its key.
  std::string_view value;  // What the help calls its value. Empty if it takes none.
  std::string_view help;   // Empty to hide it.
};

inline constexpr Flag json_flag{"--json", "", "Print JSON"};

struct Arguments;

struct Command {
  std::string_view name;
  // Such as "CONFIG PATH", "[PATH]" or "PATH...". It also fixes how many there may be.
  std::string_view operands;
  std::string_view summary;
  std::string_view details;
  std::vector<Flag> flags;
  std::vector<std::string_view> examples;
  Status (*run)(const Arguments&) = nullptr;

  // Whether it is typed without "weft", as "mount.weft" is.
  [[nodiscard]] bool is_program() const { return name.contains('.'); }
  [[nodiscard]] std::string invocation() const;
  [[nodiscard]] std::vector<Flag> shown_flags() const;
};

struct Arguments {
  struct Given {
    std::string key;  // Such as "--stripe-count".
    std::string value;
  };

  std::vector<Given> flags;  // In the order typed, with repeats.
  std::vector<std::string> operands;
  std::span<const Command> commands;  // All of them, for those that describe the program.

  [[nodiscard]] bool has(std::string_view key) const { return value(key).has_value(); }

  [[nodiscard]] std::vector<std::string> values(std::string_view key) const;

  // These give the last occurrence.
  [[nodiscard]] std::optional<std::string> value(std::string_view key) const;
  [[nodiscard]] Result<std::optional<int64_t>> integer(std::string_view key, int64_t min,
                                                       int64_t max) const;
};

// The items of a list such as "ro,nofail", without empty ones.
std::vector<std::string> split(std::string_view list, char separator);

// Turns a failure to read a flag's value into bad usage that names the flag.
template <class T>
Result<T> for_flag(std::string_view key, Result<T> value) {
  if (!value) return fail(bad_usage, "{}: {}", key, value.error().message());
  return value;
}

// Gives nothing if the words ask for help, which is then printed.
Result<std::optional<Arguments>> parse(const Command& command, std::span<const std::string> words);

// Gives the exit status.
int execute(const Command& command, std::span<const std::string> words,
            std::span<const Command> commands = {});

// Runs the command that the first word names, and gives the exit status.
int dispatch(std::span<const Command> commands, std::span<const std::string> words);

// Acts on every operand, whether or not an earlier one failed.
Status for_each_operand(const Arguments& arguments,
                        const std::function<Status(const std::string&)>& act);

}  // namespace weft::cli
