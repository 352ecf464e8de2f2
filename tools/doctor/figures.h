#pragma once

#include <array>

#include "common/runtime/result.h"
#include "tools/cli/json.h"
#include "tools/doctor/evidence.h"

namespace weft::doctor {

inline constexpr std::array part_names{"client", "network", "server_queue", "disk", "metadata"};

// What two runs are compared by.
struct Figures {
  double seconds = 0;
  double wait_share = 0;
  std::array<double, part_names.size()> split{};  // Shares of the wait, which add up to 1.
  double read_bytes_per_s = 0;
  double written_bytes_per_s = 0;
  double operations_per_s = 0;
  double others_bytes_per_s = 0;  // What the targets moved for anybody else.
  double waiting_threads = 0;
  double clients = 0;
  std::optional<double> gpu_utilization;
};

struct SavedRun {
  std::string cause;
  Figures figures;
};

Figures figures_of(const Evidence& evidence);

// What a target moved for anybody but the job.
uint64_t others_bytes(const Evidence& evidence, uint32_t target);

cli::Json::Object as_json(const Figures& figures);

// From the text of a report in JSON.
Result<SavedRun> parse_saved_run(std::string_view text);

}  // namespace weft::doctor
