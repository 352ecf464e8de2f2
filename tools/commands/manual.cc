#include "tools/cli/man_page.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"

namespace weft::commands {
namespace {

Status write_page(const std::string& dir, const cli::ManPage& page) {
  const std::string folder = fmt::format("{}/man{}", dir, page.section);
  WEFT_TRY(make_directories(folder));
  return replace_file(fmt::format("{}/{}.{}", folder, page.name, page.section), page.text);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::string dir, resolve_path(arguments.operands[0]));
  WEFT_TRY(write_page(dir, cli::overview_page(arguments.commands)));
  for (const cli::Command& command : arguments.commands) {
    WEFT_TRY(write_page(dir, cli::command_page(command)));
  }
  return write_page(dir, cli::command_page(mount_helper()));
}

}  // namespace

cli::Command manual() {
  return {.name = "manual",
          .operands = "DIR",
          .summary = "Write the man pages into DIR",
          .details = "They say what each command's --help does. The package installs them.",
          .flags = {},
          .examples = {"weft manual ~/.local/share/man"},
          .run = run};
}

}  // namespace weft::commands
