#pragma once

#include "tools/doctor/diagnosis.h"

// Each rule knows one cause. They go by counts, sizes and shares rather than by absolute times, so
// that they hold on any hardware and on a busy node.
namespace weft::doctor {

// The evidence, and what several rules derive from it.
struct Case {
  const Evidence& evidence;
  const Usage& usage = evidence.usage;
  const Surroundings& cluster = evidence.cluster;
  Figures figures = figures_of(evidence);
  std::optional<Figures> before;

  // The share of the wait that these operations caused, with their way through the kernel.
  [[nodiscard]] double share_of(const Load& load) const;
  [[nodiscard]] double share_of(Duration time) const { return share_of(Load{.time = time}); }

  [[nodiscard]] double queue_share() const { return share_of(usage.split.queue); }

  // Of the storage servers, and the way to them.
  [[nodiscard]] double servers_share() const {
    return share_of(usage.split.network + usage.split.queue + usage.split.disk);
  }

  // "weft VERB MOUNT".
  [[nodiscard]] std::string command(std::string_view verb) const;
};

using Verdict = std::optional<Diagnosis>;

// server_rules.cc: the cluster, and who else uses it.
Verdict server_down(const Case& seen);
Verdict capped(const Case& seen);
Verdict slow_server(const Case& seen);
Verdict checkpoint_crowding(const Case& seen);
Verdict too_many_clients(const Case& seen);
Verdict bandwidth(const Case& seen);

// pattern_rules.cc: how the job uses its files.
Verdict hot_directory(const Case& seen);
Verdict tiny_reads(const Case& seen);
Verdict tiny_writes(const Case& seen);
Verdict tiny_files(const Case& seen);
Verdict single_stripe(const Case& seen);

}  // namespace weft::doctor
