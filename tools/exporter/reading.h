#pragma once

#include "common/cluster/cluster_view.h"
#include "common/metrics/sheet.h"

// Gathering a process's figures.
namespace weft {

// On the first reactor. Each reactor copies its own figures, between two of its tasks.
Task<metrics::Sheet> read_reactors(const ClusterView* first);

// On a thread that may block. Without a dir, it leaves out the space of the filesystem.
metrics::Sheet read_process(const std::string& dir);

}  // namespace weft
