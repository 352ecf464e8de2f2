#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "client/fuse/control.h"

// How the weft program reads a mount's trace. Both are on one machine, so these are plain structs,
// which cost less than protobuf. Change the version with any of them.
namespace weft::control {

inline constexpr uint32_t trace_version = 1;

struct TraceWish {
  uint32_t version = trace_version;
  uint32_t sample = 1;  // One record in this many.
  uint32_t calls = 0;   // 1 for the calls to servers as well.
};

// The operation's name, its path and its second text follow it. See tools/trace/record.h.
struct TraceEntry {
  uint64_t job = 0;
  int64_t time_ns = 0;
  int64_t duration_ns = 0;
  int64_t network_ns = 0;
  int64_t queue_ns = 0;
  int64_t disk_ns = 0;
  int64_t metadata_ns = 0;
  uint64_t inode = 0;
  uint64_t handle = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  uint64_t bytes = 0;
  uint64_t size = 0;
  uint64_t server = 0;  // A node, or 0 for none.
  uint32_t target = 0;  // Plus 1, or 0 for none.
  uint32_t uid = 0;
  int32_t thread = 0;
  uint32_t flags = 0;
  uint32_t mode = 0;
  int32_t error = 0;
  uint8_t is_call = 0;
  uint8_t op_size = 0;
  uint16_t path_shared = 0;  // So many bytes are as in the page's last path, and are left out.
  uint16_t path_size = 0;    // Of the rest.
  uint16_t to_size = 0;

  [[nodiscard]] bool lacks_job() const { return job == 0 && (!is_call || thread != 0); }
  [[nodiscard]] size_t texts_size() const { return op_size + path_size + to_size; }
};
static_assert(sizeof(TraceEntry) == 144, "padding would carry the mount's memory to a reader");

// Each page costs a round trip through the kernel, and most of an entry is zeros. So it travels as
// its job, a mask of which other words are not 0, and those words.
using TraceWords = std::array<uint64_t, sizeof(TraceEntry) / sizeof(uint64_t)>;
inline constexpr size_t max_packed_size = sizeof(TraceEntry) + sizeof(uint32_t);

// Needs room for max_packed_size, and gives the entry's end. It does not branch on the words, since
// it runs once between two switches of process.
inline char* pack(const TraceEntry& entry, char* start) {
  const auto words = std::bit_cast<TraceWords>(entry);
  uint32_t mask = 0;
  char* end = start + sizeof entry.job + sizeof mask;
  for (size_t i = 1; i < words.size(); ++i) {
    const uint32_t kept = words[i] != 0;
    std::memcpy(end, &words[i], sizeof(uint64_t));
    end += kept * sizeof(uint64_t);
    mask |= kept << i;
  }
  std::memcpy(start, &entry.job, sizeof entry.job);
  std::memcpy(start + sizeof entry.job, &mask, sizeof mask);
  return end;
}

// Takes an entry off the front of the bytes, if they have it and its texts, which it leaves.
inline std::optional<TraceEntry> unpack(std::string_view& bytes) {
  const auto take = [&bytes](auto& value) {
    if (bytes.size() < sizeof value) return false;
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
    return true;
  };
  TraceWords words{};
  uint32_t mask = 0;
  if (!take(words[0]) || !take(mask) || mask >> words.size() != 0) return std::nullopt;
  for (; mask != 0; mask &= mask - 1) {
    if (!take(words[std::countr_zero(mask)])) return std::nullopt;
  }
  const auto entry = std::bit_cast<TraceEntry>(words);
  return entry.texts_size() <= bytes.size() ? std::optional(entry) : std::nullopt;
}

struct TracePage {
  uint64_t dropped = 0;     // Since the last page.
  uint32_t pages_left = 0;  // That could be read at once.
  uint32_t size = 0;
  std::array<char, 16360> bytes;  // Packed entries, each with its texts.
};

// For any open file or directory. The trace lasts until that is closed. It fails with EBUSY if the
// mount has all the readers that it allows, and with EPROTO for another version.
inline constexpr unsigned start_trace = _IOW(ioctl_type, 48, TraceWish);

// It does not wait for records.
inline constexpr unsigned read_trace = _IOR(ioctl_type, 49, TracePage);

}  // namespace weft::control
