#pragma once

#include <string>
#include <vector>

#include "tools/sim/trial.h"

// A cluster on this machine that lasts for one trial. Its directory comes from resolve_path.
namespace weft::sweep {

// Makes the directory, and gives the path of the first mount. Every program that this process
// starts from then on counts as part of the cluster.
Result<std::string> start_cluster(const std::string& dir, const sim::Trial& trial);

// Gives their paths, which end in the name and a number.
Result<std::vector<std::string>> add_mounts(const std::string& dir, std::string_view name,
                                            size_t count);

// Ends its processes and mounts and deletes its data, however far it had started, and whichever
// sweep started it. If `logs` is given, its logs go there, in place of an earlier trial's. What no
// sweep made is left alone.
Status remove_cluster(const std::string& dir, const std::string& logs = "");

}  // namespace weft::sweep
