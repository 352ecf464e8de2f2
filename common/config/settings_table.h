#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/config/settings.h"
#include "common/runtime/result.h"

namespace weft {

// How one member of Settings is written in a config.
struct Setting {
  enum class Unit : uint8_t { duration, size, count, sync_mode, log_format, log_level };

  std::string_view key;  // Below [settings], such as "meta.sync".
  Unit unit;
  uint64_t min;  // In nanoseconds, bytes or ones, as are the values below.
  uint64_t max;
  std::string_view reason;
  uint64_t (*get)(const Settings&);
  void (*set)(Settings&, uint64_t);

  // Fails with EINVAL if the text is no value in range.
  Status assign(Settings& settings, std::string_view text) const;
  [[nodiscard]] std::string format(uint64_t value) const;
  [[nodiscard]] std::string range() const;
};

std::span<const Setting> all_settings();

// The rules that tie one setting to another.
Status check_settings(const Settings& settings);

// What the two settings come to, with this many usable cores and network interfaces.
size_t storage_reactors(const Settings& settings, size_t cores, size_t targets,
                        size_t interfaces = 1);
size_t client_reactors(const Settings& settings, size_t cores, size_t interfaces = 1);

// The table in docs/configuration.md.
std::string settings_reference();

}  // namespace weft
