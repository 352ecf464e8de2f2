#pragma once

#include <optional>
#include <string>

#include "tools/bench/team.h"

// How ranks come to be, and find each other.
namespace weft::bench {

// What mpirun or srun has told this process.
struct Placement {
  int rank = 0;
  int size = 1;
  std::string job;
};

// Nothing, unless a launcher has started several ranks.
Result<std::optional<Placement>> placement_from_environment();

// Returns in each of the processes.
Result<Team> fork_team(int size, Duration patience);

// Rank 0 leaves its address and a password in the directory until all have come. It listens on
// `address`, or else on all of its addresses, and is then sought by its host name.
Result<Team> meet_team(const Placement& placement, const std::string& directory,
                       const std::optional<std::string>& address, Duration patience);

}  // namespace weft::bench
