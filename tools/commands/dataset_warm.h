#pragma once

#include "tools/cli/command.h"

// The action "warm" of "weft dataset".
namespace weft::commands {

inline constexpr cli::Flag warm_list_flag{
    "--list", "FILE", "For warm: the paths, one a line, in reading order; - is standard input"};
inline constexpr cli::Flag warm_jobs_flag{"-j,--jobs", "N",
                                          "For warm: parts to fetch at once (default: 16)"};

// The action's name is the first operand.
Status warm_dataset(const cli::Arguments& arguments);

}  // namespace weft::commands
