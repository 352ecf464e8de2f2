#pragma once

#include <cstdint>

#include "common/runtime/clock.h"
#include "common/runtime/log.h"
#include "common/runtime/units.h"

namespace weft {

inline constexpr uint32_t max_copies = 3;

enum class SyncMode : uint8_t { on_fsync, always };

// Everything that can be tuned, with its default. settings_table.cc gives each one's key, range
// and reason.
struct Settings {
  Duration deadline = 60s;
  Duration lease = 4s;
  Duration session_timeout = 20s;
  Duration capability_life = 1h;

  uint64_t copies = 1;
  Duration failure_timeout = 3s;
  Duration rebuild_after = 10min;

  log::Format log_format = log::Format::text;
  log::Level log_level = log::Level::info;

  SyncMode meta_sync = SyncMode::on_fsync;
  uint64_t meta_memory = 256 * mib;
  uint64_t split_entries = 8192;

  uint64_t storage_reactors = 0;
  uint64_t storage_buffers = 64 * mib;
  uint64_t storage_index_memory = 64 * mib;
  uint64_t storage_reserve = 256 * mib;
  uint64_t heal_rate = 200 * mib;
  uint64_t storage_window = 8 * mib;
  uint64_t storage_throttle = 0;

  uint64_t tier_transfers = 16;
  Duration tier_interval = 5min;

  uint64_t client_reactors = 0;
  uint64_t client_buffers = 256 * mib;
  uint64_t client_metadata_cache = 128 * mib;
  uint64_t client_cache_index = gib;
  uint64_t read_ahead = 16 * mib;
};

}  // namespace weft
