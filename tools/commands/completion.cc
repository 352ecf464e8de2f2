#include "tools/cli/completion.h"

#include "tools/cli/output.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

Status run(const cli::Arguments& arguments) {
  const std::string& shell = arguments.operands[0];
  if (shell != "bash" && shell != "zsh") {
    return fail(cli::bad_usage, R"(there is completion for bash and zsh, not for "{}")", shell);
  }
  cli::print_line(shell == "bash" ? cli::bash_completion(arguments.commands)
                                  : cli::zsh_completion(arguments.commands));
  return {};
}

}  // namespace

cli::Command completion() {
  return {.name = "completion",
          .operands = "bash|zsh",
          .summary = "Print a shell's completion script",
          .details = "The package installs both, so this is for a weft that is not installed.",
          .flags = {},
          .examples = {"source <(weft completion bash)", "weft completion zsh > ~/.zfunc/_weft"},
          .run = run};
}

}  // namespace weft::commands
