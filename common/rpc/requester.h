#pragma once

#include <compare>
#include <cstdint>

namespace weft {

// Whom targets share their time among: a kind in the high half, and a number in the low.
enum class JobId : uint64_t {};

constexpr JobId slurm_job(uint32_t id) { return JobId{(uint64_t{1} << 32) | id}; }
constexpr JobId user_job(uint32_t uid) { return JobId{(uint64_t{2} << 32) | uid}; }

// All background work counts as this job, whoever asked for it.
inline constexpr JobId background_job{uint64_t{3} << 32};

enum class Priority : uint8_t {
  normal,
  background,  // No program waits for it: healing, scrubbing, migration, tiering, warming.
};

// On whose behalf a request is made. It decides when the request is served, and never whether.
struct Requester {
  JobId job{};  // 0 if it is not known.
  Priority priority = Priority::normal;

  [[nodiscard]] bool is_background() const { return priority == Priority::background; }
  [[nodiscard]] JobId account() const { return is_background() ? background_job : job; }
};

inline constexpr Requester background_work{.priority = Priority::background};

}  // namespace weft
