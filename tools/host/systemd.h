#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/result.h"

namespace weft::systemd {

// Whether systemd runs this machine, has the unit, and takes orders from us.
bool can_manage(const std::string& unit);

// From now on the unit starts at boot, once the drives of these dirs are mounted.
Status enable(const std::string& unit, const std::vector<std::string>& dirs);

// Returns once the unit is ready.
Status start(const std::string& unit);

// Tells systemd, if it started this process, of a state such as "READY=1".
void notify(std::string_view state);

}  // namespace weft::systemd
