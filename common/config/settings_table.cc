#include "common/config/settings_table.h"

#include <algorithm>
#include <array>

#include "common/config/quantity.h"

namespace weft {
namespace {

using Unit = Setting::Unit;

constexpr std::array<std::string_view, 2> sync_modes{"fsync", "always"};
constexpr std::array<std::string_view, 2> log_formats{"text", "json"};
constexpr std::array<std::string_view, 3> log_levels{"info", "warning", "error"};
constexpr uint64_t tib = 1024 * gib;

constexpr uint64_t number(uint64_t value) { return value; }
constexpr uint64_t number(Duration value) { return value.count(); }
template <class Choice>
  requires std::is_enum_v<Choice>
constexpr uint64_t number(Choice value) {
  return std::to_underlying(value);
}

// Empty unless the unit is a choice among words.
std::span<const std::string_view> words_of(Unit unit) {
  if (unit == Unit::sync_mode) return sync_modes;
  if (unit == Unit::log_format) return log_formats;
  if (unit == Unit::log_level) return log_levels;
  return {};
}

template <auto Member>
constexpr Setting declare(std::string_view key, Unit unit, auto min, auto max,
                          std::string_view reason) {
  return {.key = key,
          .unit = unit,
          .min = number(min),
          .max = number(max),
          .reason = reason,
          .get = [](const Settings& settings) { return number(settings.*Member); },
          .set =
              [](Settings& settings, uint64_t value) {
                settings.*Member = static_cast<std::decay_t<decltype(settings.*Member)>>(value);
              }};
}

constexpr std::array table{
    declare<&Settings::deadline>(
        "deadline", Unit::duration, 1s, 24h,
        "How long a call waits for a silent server before it fails with EIO. Make it longer than "
        "a restart, so that jobs stall and do not fail."),
    declare<&Settings::lease>(
        "lease", Unit::duration, 500ms, 10min,
        "How long a client trusts its caches without a heartbeat. A change waits this long for a "
        "silent client."),
    declare<&Settings::session_timeout>(
        "session_timeout", Unit::duration, 1s, 24h,
        "When a silent client loses its locks, its open files and its right to write. At least "
        "twice the lease."),
    declare<&Settings::capability_life>(
        "capability_life", Unit::duration, 1s, 24h,
        "How long the capability that a mount gives libweft opens a file. It must cover one call, "
        "and the difference between the machines' clocks."),

    declare<&Settings::copies>(
        "copies", Unit::count, 1, max_copies,
        "Copies of file data, where its pool does not say. Changing it adds or drops copies of "
        "existing files too."),
    declare<&Settings::failure_timeout>(
        "failure_timeout", Unit::duration, 2s, 1h,
        "How long a server may be silent before the other copies go on without it. A copy that "
        "takes twice as long over one write is left behind too."),
    declare<&Settings::rebuild_after>(
        "rebuild_after", Unit::duration, 1s, 720h,
        "How long a target may be down before its copies are rebuilt on the others. Make it longer "
        "than a reboot."),

    declare<&Settings::log_format>(
        "log.format", Unit::log_format, log::Format::text, log::Format::json,
        "How services and mounts write each line of their logs: for people, or for a collector."),
    declare<&Settings::log_level>("log.level", Unit::log_level, log::Level::info, log::Level::error,
                                  "The least grave events that are logged."),

    declare<&Settings::meta_sync>(
        "meta.sync", Unit::sync_mode, SyncMode::on_fsync, SyncMode::always,
        "When a shard syncs its log. With `always`, every change survives a power cut, and waits "
        "for the disk."),
    declare<&Settings::meta_memory>(
        "meta.memory", Unit::size, 16 * mib, tib,
        "A shard's memory budget: three quarters for RocksDB, and the rest for leases."),
    declare<&Settings::split_entries>(
        "meta.split_entries", Unit::count, 16, 65536,
        "A directory with more names than this is split over all shards. Smaller ones stay "
        "whole, since they list faster so."),

    declare<&Settings::storage_reactors>(
        "storage.reactors", Unit::count, 0, 256,
        "The threads that a storage server deals its targets over, at most one for each target. 0 "
        "is half the usable cores, which leaves the kernel the rest."),
    declare<&Settings::storage_buffers>(
        "storage.buffers", Unit::size, 8 * mib, 64 * gib,
        "Memory for data in transit, for each reactor of a storage server, and as much again for "
        "copies from other servers. Requests wait for room in it."),
    declare<&Settings::storage_index_memory>(
        "storage.index_memory", Unit::size, 8 * mib, tib,
        "Memory for each target's chunk index. A read that misses it costs one more disk access."),
    declare<&Settings::storage_reserve>(
        "storage.reserve", Unit::size, 0, tib,
        "Free space on a target's drive that data never takes, so that deleting works on a full "
        "cluster. With less than half of it free, a shard refuses to grow."),
    declare<&Settings::heal_rate>(
        "storage.heal_rate", Unit::size, mib, tib,
        "The most that a target copies in a second to heal others, which leaves the rest to jobs."),
    declare<&Settings::storage_window>(
        "storage.window", Unit::size, mib, gib,
        "How much a target hands its drive at once while jobs, or reads and writes, compete for "
        "it. Less shortens a read's wait, and more keeps a fast drive busy."),
    declare<&Settings::storage_throttle>(
        "storage.throttle", Unit::size, 0, tib,
        "Makes each target as slow as a drive that reads and writes this much in a second, for "
        "experiments. 0 is no limit."),

    declare<&Settings::tier_transfers>(
        "tier.transfers", Unit::count, 1, 128,
        "The parts of 8 MiB that a storage server moves to or from object storage at once, and as "
        "many again for readers that wait."),
    declare<&Settings::tier_interval>("tier.interval", Unit::duration, 100ms, 720h,
                                      "How often a directory's tier policy is applied. Each time, "
                                      "a server lists all that is below it."),

    declare<&Settings::client_reactors>(
        "client.reactors", Unit::count, 0, 64,
        "A mount's threads: one serves the kernel, and any others move large reads and writes. 0 "
        "is half the usable cores, and at most 8."),
    declare<&Settings::client_buffers>(
        "client.buffers", Unit::size, 16 * mib, 64 * gib,
        "A mount's memory for write-behind and read-ahead together. Writers wait when it is "
        "full."),
    declare<&Settings::client_metadata_cache>(
        "client.metadata_cache", Unit::size, mib, tib,
        "A mount's memory for names and attributes. A tree that fits is walked again without "
        "asking a shard."),
    declare<&Settings::client_cache_index>(
        "client.cache_index", Unit::size, mib, tib,
        "The most memory for the index of a mount's cache drive, at about 100 bytes for each MiB "
        "or smaller file. A cache whose index is full counts as full."),
    declare<&Settings::read_ahead>(
        "client.read_ahead", Unit::size, 0, gib,
        "The largest window fetched ahead of one sequential reader. It keeps all targets of a "
        "file busy if it covers a stripe on each."),
};

size_t half(size_t cores) { return std::max<size_t>(cores / 2, 1); }

Result<uint64_t> parse(const Setting& setting, std::string_view text) {
  switch (setting.unit) {
    case Unit::duration: {
      WEFT_ASSIGN(const Duration duration, parse_duration(text));
      return number(duration);
    }
    case Unit::size:
      return parse_size(text);
    case Unit::count: {
      WEFT_ASSIGN(const int64_t count, parse_integer(text, static_cast<int64_t>(setting.min),
                                                     static_cast<int64_t>(setting.max)));
      return count;
    }
    case Unit::sync_mode:
    case Unit::log_format:
    case Unit::log_level: {
      // An unknown word lands past the end, and so out of range.
      const std::span<const std::string_view> words = words_of(setting.unit);
      return std::ranges::find(words, text) - words.begin();
    }
  }
  std::unreachable();
}

}  // namespace

Status Setting::assign(Settings& settings, std::string_view text) const {
  WEFT_ASSIGN(const uint64_t value, parse(*this, text));
  if (value < min || value > max) return fail(EINVAL, R"(it takes {}, not "{}")", range(), text);
  set(settings, value);
  return {};
}

std::string Setting::format(uint64_t value) const {
  switch (unit) {
    case Unit::duration:
      return format_duration(Duration(value));
    case Unit::size:
      return format_size(value);
    case Unit::count:
      return std::to_string(value);
    case Unit::sync_mode:
    case Unit::log_format:
    case Unit::log_level:
      return std::string(words_of(unit)[value]);
  }
  std::unreachable();
}

std::string Setting::range() const {
  if (words_of(unit).empty()) return fmt::format("{} to {}", format(min), format(max));
  std::string list = format(min);
  for (uint64_t word = min + 1; word <= max; ++word) {
    list += word == max ? " or " : ", ";
    list += format(word);
  }
  return list;
}

std::span<const Setting> all_settings() { return table; }

Status check_settings(const Settings& settings) {
  if (settings.session_timeout < 2 * settings.lease) {
    return fail(EINVAL, "session_timeout ({}) must be at least twice the lease ({})",
                format_duration(settings.session_timeout), format_duration(settings.lease));
  }
  return {};
}

size_t storage_reactors(const Settings& settings, size_t cores, size_t targets, size_t interfaces) {
  return std::min(settings.storage_reactors == 0 ? std::max(half(cores), interfaces)
                                                 : settings.storage_reactors,
                  targets);
}

size_t client_reactors(const Settings& settings, size_t cores, size_t interfaces) {
  // Past this, the one that serves the kernel is the limit, and each costs every server a peer.
  constexpr size_t most = 8;
  const size_t least = interfaces > 1 ? interfaces + 1 : 1;
  return settings.client_reactors == 0 ? std::max(std::min(half(cores), most), least)
                                       : settings.client_reactors;
}

std::string settings_reference() {
  std::string text = "| Key | Default | Range | Meaning |\n|---|---|---|---|\n";
  for (const Setting& setting : table) {
    text += fmt::format("| `{}` | {} | {} | {} |\n", setting.key,
                        setting.format(setting.get(Settings{})), setting.range(), setting.reason);
  }
  return text;
}

}  // namespace weft
