#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/runtime/result.h"
#include "common/runtime/units.h"

// What a commit records of a checkpoint. docs/checkpoints.md has the format.
namespace weft::checkpoint {

inline constexpr const char* manifest_name = ".weft-manifest";
inline constexpr size_t max_entries = 1'000'000;
inline constexpr size_t max_manifest_size = 256 * mib;

// The error code for a checkpoint that was committed, and is no longer as it was.
inline constexpr int damaged = EUCLEAN;

struct Entry {
  std::string path;  // Below the checkpoint.
  bool is_directory = false;
  uint64_t inode = 0;
  uint64_t size = 0;  // These three are 0 for a directory.
  uint64_t mtime_ns = 0;
  uint64_t checksum = 0;

  bool operator==(const Entry&) const = default;
};

struct Manifest {
  uint64_t step = 0;
  uint64_t number = 0;  // It was the run's first commit, its second, and so on.
  uint64_t unix_seconds = 0;
  uint64_t inode = 0;          // Of the directory. A copy has another, and so is never pruned.
  std::string staging;         // The directory's name before.
  std::vector<Entry> entries;  // In order of path, so a directory comes before what is in it.

  [[nodiscard]] uint64_t file_count() const;
  [[nodiscard]] uint64_t bytes() const;
  bool operator==(const Manifest&) const = default;
};

std::string encode(const Manifest& manifest);

// No path of the result leads out of the checkpoint.
Result<Manifest> decode(std::string_view text);

// Takes the line "KEY NUMBER" off the front of the text, if that is there.
std::optional<uint64_t> take_field(std::string_view& text, std::string_view key);

std::string name_of_step(uint64_t step);

// Each step has one name, so "step-007" is none.
std::optional<uint64_t> step_named(std::string_view name);

}  // namespace weft::checkpoint
