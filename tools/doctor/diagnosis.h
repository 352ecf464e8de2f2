#pragma once

#include "tools/doctor/figures.h"

namespace weft::doctor {

// Below this share of a job's time, storage is not its problem.
inline constexpr double least_wait_share = 0.15;

inline constexpr std::string_view not_storage = "not_storage";

// Its texts are safe to print.
struct Diagnosis {
  std::string_view cause;  // As docs/doctor.md lists them.
  std::string summary;
  std::vector<std::string> evidence;
  std::string advice;
  std::vector<std::string> commands;  // For a shell, in order.
};

// It does no I/O. `before` is of an earlier run, if there is one to compare with.
Diagnosis diagnose(const Evidence& evidence, const std::optional<Figures>& before = std::nullopt);

}  // namespace weft::doctor
