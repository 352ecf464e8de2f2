#pragma once

#include <span>
#include <string>

#include "tools/cli/command.h"

// Made from the commands' declarations, so that they cannot differ from the program.
namespace weft::cli {

std::string bash_completion(std::span<const Command> commands);
std::string zsh_completion(std::span<const Command> commands);

}  // namespace weft::cli
