#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "tools/bench/data_file.h"
#include "tools/bench/statistics.h"
#include "tools/bench/team.h"

namespace weft::bench {

struct Phase {
  std::string name;
  std::string detail;     // Its sizes, for the report.
  bool by_bytes = false;  // Whether its rate is in bytes, or else in operations.
};

using Work = std::function<Status(Tally&)>;

// What a workload has on one rank.
struct Context {
  Team& team;
  Transfer& transfer;
  // An empty directory, but for one named after each rank, and "shared".
  std::string root;
  int other = 0;  // The rank whose files this one reads.
  double scale = 1;
  int direct = 0;  // O_DIRECT, if the aligned workloads are to use it.
  // Runs the work on all ranks at once, and records it.
  std::function<Status(const Phase&, const Work&)> measure;
};

struct Workload {
  std::string_view name;
  Status (*run)(const Context&) = nullptr;
  std::string_view family = "io";  // Or "training", or "libweft" for those that need Weft.
};

std::span<const Workload> workloads();

// At least 1.
uint64_t scaled(const Context& context, uint64_t count);

// The files from "<prefix>0" on, all of one size.
struct FileSet {
  std::string prefix;
  uint64_t count = 1;
  uint64_t bytes = 0;

  [[nodiscard]] std::string name(uint64_t index) const { return prefix + std::to_string(index); }
};

// In the rank's own directory.
FileSet files_of(int rank, uint64_t count, uint64_t bytes);

// Writes the files, untimed, and leaves them out of this node's cache.
Status prepare(const Context& context, const FileSet& files);

Status train_unet3d(const Context& context);
Status train_resnet50(const Context& context);
Status train_cosmoflow(const Context& context);

}  // namespace weft::bench
