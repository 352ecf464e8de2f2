#include "tools/cli/completion.h"

#include <cctype>

#include <fmt/format.h>

#include "tools/cli/output.h"

namespace weft::cli {
namespace {

bool takes_path(const Flag& flag) {
  return flag.value == "FILE" || flag.value == "DIR" || flag.value == "PATH" ||
         flag.value == "CONFIG";
}

// The first operand's choices, if it is a word such as "bash|zsh" and not a path.
std::vector<std::string> verbs_of(const Command& command) {
  const std::string_view first = command.operands.substr(0, command.operands.find(' '));
  if (first.empty() || std::islower(static_cast<unsigned char>(first[0])) == 0) return {};
  return split(first, '|');
}

std::string spaced(const std::vector<std::string>& words) {
  return shell_word(fmt::format("{}", fmt::join(words, " ")));
}

// Within one of the specifications that _arguments takes.
std::string zsh_text(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view(R"([]:\$`)").contains(c)) result += '\\';
    result += c;
  }
  return result;
}

std::string zsh_arguments(const Command& command) {
  std::vector<std::string> specifications;
  for (const Flag& flag : command.shown_flags()) {
    const std::string value = flag.value.empty() ? ""
                                                 : fmt::format(":{}:{}", zsh_text(flag.value),
                                                               takes_path(flag) ? "_files" : " ");
    for (const std::string& name : split(flag.names, ',')) {
      specifications.push_back(fmt::format("*{}[{}]{}", name, zsh_text(flag.help), value));
    }
  }
  if (const auto verbs = verbs_of(command); !verbs.empty()) {
    specifications.push_back(fmt::format("1:word:({})", fmt::join(verbs, " ")));
  }
  specifications.emplace_back("*:path:_files");
  std::string text = "_arguments";
  for (const std::string& each : specifications) text += " \\\n    " + shell_word(each);
  return text;
}

}  // namespace

std::string bash_completion(std::span<const Command> commands) {
  std::vector<std::string> names;
  std::string cases;
  for (const Command& command : commands) {
    names.emplace_back(command.name);
    std::vector<std::string> flags;
    std::vector<std::string> pathless;
    for (const Flag& flag : command.shown_flags()) {
      for (const std::string& name : split(flag.names, ',')) {
        flags.push_back(name);
        if (!flag.value.empty() && !takes_path(flag)) pathless.push_back(name);
      }
    }
    cases += fmt::format("  {}) flags={} pathless={} verbs={} ;;\n", command.name, spaced(flags),
                         spaced(pathless), spaced(verbs_of(command)));
  }
  return fmt::format(R"script(_weft() {{
  local typed=$2 previous=$3 flags='' pathless='' verbs='' choices=''
  case ${{COMP_WORDS[1]}} in
{}  esac
  if ((COMP_CWORD == 1)); then
    choices={}
  elif [[ " $pathless " == *" $previous "* && -n $previous ]]; then
    choices=''
  elif [[ $typed == -* ]]; then
    choices=$flags
  elif ((COMP_CWORD == 2)) && [[ -n $verbs ]]; then
    choices=$verbs
  else
    compopt -o default
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$typed")
}}
complete -F _weft weft)script",
                     cases, spaced(names));
}

std::string zsh_completion(std::span<const Command> commands) {
  std::string summaries;
  std::string cases;
  for (const Command& command : commands) {
    summaries += "    " + shell_word(fmt::format("{}:{}", command.name, command.summary)) + '\n';
    cases += fmt::format("  {}) {} ;;\n", command.name, zsh_arguments(command));
  }
  return fmt::format(R"script(#compdef weft

if ((CURRENT == 2)); then
  local -a summaries=(
{}  )
  _describe command summaries
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac)script",
                     summaries, cases);
}

}  // namespace weft::cli
