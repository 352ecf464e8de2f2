#pragma once

#include <span>
#include <string>

#include "tools/cli/command.h"

// Made from the commands' declarations, so that they cannot differ from the program.
namespace weft::cli {

struct ManPage {
  std::string name;
  int section = 1;
  std::string text;
};

ManPage overview_page(std::span<const Command> commands);
ManPage command_page(const Command& command);

}  // namespace weft::cli
