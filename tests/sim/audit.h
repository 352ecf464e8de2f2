#pragma once

#include <span>
#include <vector>

#include "tests/sim/model.h"
#include "tools/sim/core/memory_store.h"

// Checks the shards' records against each other, without the code that wrote them.
namespace weft::sim {

using Records = MemoryStore::Contents;

struct Audit {
  std::vector<std::string> problems;
  Names names;
  std::map<InodeId, int> partitions;  // How many each directory has.
};

// Whether any orphan, garbage, cut, intent, decision or labelling is stored.
bool has_work_left(std::span<const Records* const> shards);

// For a cluster that has settled, so work that is left counts as a problem.
Audit audit(std::span<const Records* const> shards);

}  // namespace weft::sim
