#pragma once

#include "tools/cli/command.h"

// The actions of "weft tier" that take the server key. The operands come without the action.
namespace weft::tier {

Status attach(const cli::Arguments& arguments);
Status detach(const cli::Arguments& arguments);
Status import_prefix(const cli::Arguments& arguments);
Status policy(const cli::Arguments& arguments);

}  // namespace weft::tier
