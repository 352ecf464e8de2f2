#pragma once

#include "tools/doctor/diagnosis.h"

namespace weft::doctor {

struct Report {
  Evidence evidence;
  Diagnosis diagnosis;
  std::optional<SavedRun> before;
  std::optional<int> exit_status;  // Of a job that was run, as a shell would give it.
};

// What --json prints, and --save keeps.
cli::Json as_json(const Report& report);

void print_as_text(const Report& report);

}  // namespace weft::doctor
