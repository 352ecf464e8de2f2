#pragma once

#include <string>

#include "common/cluster/ids.h"
#include "common/metrics/sheet.h"

// How Prometheus sees a process.
namespace weft {

inline constexpr const char* exposition_type = "text/plain; version=0.0.4; charset=utf-8";

// The labels that say whose a figure is. Any client stands for a mount.
metrics::Labels identity_labels(const std::string& cluster, NodeId node);

// In Prometheus's text format, with the identity on every sample.
std::string exposition_of(const metrics::Sheet& sheet, const metrics::Labels& identity);

}  // namespace weft
