#include "tools/cli/command.h"

#include <algorithm>
#include <cstdio>
#include <map>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "common/config/quantity.h"
#include "tools/cli/output.h"

namespace weft::cli {
namespace {

class HelpFormat final : public CLI::Formatter {
 public:
  explicit HelpFormat(std::string usage) : usage_(std::move(usage)) { column_width(32); }

  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return usage_;
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return " " + option->get_type_name();
  }

 private:
  std::string usage_;
};

void declare(const Command& command, CLI::App& app) {
  app.description(fmt::format("{}.\n\n{}\n", command.summary, command.details));
  app.formatter(std::make_shared<HelpFormat>(
      fmt::format("Usage: {} [OPTIONS] {}\n", command.invocation(), command.operands)));
  std::string examples = "Examples:";
  for (const std::string_view example : command.examples)
    examples += fmt::format("\n  {}", example);
  app.footer(examples);

  const bool h_is_taken = std::ranges::any_of(
      command.flags, [](const Flag& flag) { return flag.names.starts_with("-h,"); });
  app.set_help_flag(h_is_taken ? "--help" : "-h,--help", "Print this help");
  for (const Flag& flag : command.flags) {
    const std::string names(flag.names);
    CLI::Option* option = flag.value.empty() ? app.add_flag(names)->disable_flag_override()
                                             : app.add_option(names)->expected(1);
    option->type_name(std::string(flag.value))->description(std::string(flag.help))->take_all();
    if (flag.help.empty()) option->group("");
  }
  // Operands are taken from the leftovers, as CLI11 would split a name like "[a,b]" into two.
  app.allow_extras();
}

// Its operands keep the "--", and what follows that is not ours to judge.
bool runs_another(const Command& command) { return command.operands.contains("-- COMMAND"); }

Status check_operands(const Command& command, const std::vector<std::string>& operands) {
  if (command.operands.empty()) {
    if (operands.empty()) return {};
    return fail(bad_usage, R"({} takes only flags, and "{}" is none)", command.name, operands[0]);
  }
  const size_t named = std::ranges::count(command.operands, ' ') + 1;
  if (operands.size() < named - std::ranges::count(command.operands, '[')) {
    return fail(bad_usage, "{} needs {}", command.name, command.operands);
  }
  if (operands.size() > named && !command.operands.ends_with("...")) {
    return fail(bad_usage, R"({} takes {}, and "{}" is one too many)", command.name,
                command.operands, operands[named]);
  }
  if (std::ranges::count(operands, "") > 0) return fail(bad_usage, "a path is empty");
  return {};
}

Result<Arguments> collect(const Command& command, const CLI::App& app) {
  Arguments arguments;
  std::map<const CLI::Option*, size_t> taken;
  for (const CLI::Option* option : app.parse_order()) {
    arguments.flags.push_back({.key = "--" + option->get_lnames().front(),
                               .value = option->results().at(taken[option]++)});
  }
  bool flags_ended = false;
  for (const std::string& word : app.remaining()) {
    if (flags_ended || word.size() < 2 || !word.starts_with('-')) {
      arguments.operands.push_back(word);
    } else if (word == "--") {
      flags_ended = true;
    } else {
      return fail(bad_usage, "{} does not support the flag {}", command.name,
                  word.substr(0, word.starts_with("--") ? word.find('=') : 2));
    }
  }
  if (!runs_another(command)) WEFT_TRY(check_operands(command, arguments.operands));
  return arguments;
}

void print_overview(std::span<const Command> commands) {
  say("Weft, a parallel filesystem.\n\nUsage: weft COMMAND [OPTIONS] ...\n\nCommands:");
  for (const Command& command : commands) say("  {:<14}{}", command.name, command.summary);
  say(R"(
Examples:
  weft up ~/demo          Start a cluster on this machine, mounted at ~/demo/mnt
  weft status ~/demo
  weft down ~/demo
  weft setstripe --help
  weft --version)");
}

Status run(const Command& command, std::span<const std::string> words,
           std::span<const Command> commands) {
  WEFT_ASSIGN(std::optional<Arguments> arguments, parse(command, words));
  if (arguments) {
    arguments->commands = commands;
    WEFT_TRY(command.run(*arguments));
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return fail_errno("cannot write the output");
  }
  return {};
}

}  // namespace

std::string Command::invocation() const {
  return fmt::format("{}{}", is_program() ? "" : "weft ", name);
}

std::vector<Flag> Command::shown_flags() const {
  std::vector<Flag> shown = flags;
  std::erase_if(shown, [](const Flag& flag) { return flag.help.empty(); });
  shown.push_back({"--help", "", "Print this help"});
  return shown;
}

std::vector<std::string> Arguments::values(std::string_view key) const {
  std::vector<std::string> all;
  for (const Given& flag : flags) {
    if (flag.key == key) all.push_back(flag.value);
  }
  return all;
}

std::optional<std::string> Arguments::value(std::string_view key) const {
  std::optional<std::string> last;
  for (const Given& flag : flags) {
    if (flag.key == key) last = flag.value;
  }
  return last;
}

Result<std::optional<int64_t>> Arguments::integer(std::string_view key, int64_t min,
                                                  int64_t max) const {
  const std::optional<std::string> text = value(key);
  if (!text) return std::nullopt;
  WEFT_ASSIGN(const int64_t number, for_flag(key, parse_integer(*text, min, max)));
  return number;
}

std::vector<std::string> split(std::string_view list, char separator) {
  std::vector<std::string> items;
  for (size_t start = 0; start < list.size();) {
    const std::string_view item = list.substr(start, list.find(separator, start) - start);
    if (!item.empty()) items.emplace_back(item);
    start += item.size() + 1;
  }
  return items;
}

Result<std::optional<Arguments>> parse(const Command& command, std::span<const std::string> words) {
  const auto own_end = runs_another(command) ? std::ranges::find(words, "--") : words.end();
  CLI::App app;
  declare(command, app);
  try {
    app.parse(std::vector(std::reverse_iterator(own_end), words.rend()));
  } catch (const CLI::CallForHelp&) {
    std::fputs(app.help().c_str(), stdout);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return fail(bad_usage, "{}", error.what());
  }
  WEFT_ASSIGN(Arguments arguments, collect(command, app));
  arguments.operands.insert(arguments.operands.end(), own_end, words.end());
  return arguments;
}

int dispatch(std::span<const Command> commands, std::span<const std::string> words) {
  const std::string name = words.empty() ? "" : words.front();
  if (name == "help" && words.size() == 2 && words[1] != "help") {
    return dispatch(commands, std::array<std::string, 2>{words[1], "--help"});
  }
  if (words.empty() || name == "--help" || name == "-h" || name == "help") {
    print_overview(commands);
    return words.empty() ? 2 : 0;
  }
  if (name == "--version") {
    say("weft {}", WEFT_VERSION);
    return 0;
  }
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    warn(fmt::format(R"("{}" is not a command; see "weft --help")", name));
    return 2;
  }
  return execute(*command, words.subspan(1), commands);
}

int execute(const Command& command, std::span<const std::string> words,
            std::span<const Command> commands) {
  const Status status = run(command, words, commands);
  if (status.failed_with(bad_usage)) {
    warn(fmt::format(R"({}; see "{} --help")", status.error().cause, command.invocation()));
    return 2;
  }
  if (!status && !status.failed_with(already_reported)) warn(status.error().message());
  return status ? 0 : 1;
}

Status for_each_operand(const Arguments& arguments,
                        const std::function<Status(const std::string&)>& act) {
  Status outcome;
  for (const std::string& operand : arguments.operands) {
    if (const Status status = act(operand); !status) {
      if (!status.failed_with(already_reported)) warn(status.error().message());
      outcome = fail(already_reported);
    }
  }
  return outcome;
}

}  // namespace weft::cli
