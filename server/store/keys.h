#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "common/cluster/ids.h"
#include "common/kv/key.h"

namespace weft {

// One file's data in one group.
struct DataKey {
  GroupId group{};
  DataId id{};

  auto operator<=>(const DataKey&) const = default;
};

struct ChunkKey {
  DataKey data;
  uint64_t index = 0;  // The file offset, in chunks.

  auto operator<=>(const ChunkKey&) const = default;
};

// The first byte of each kind of key in a target's index. "V" is the store's identity.
namespace tag {

inline constexpr char chunk = 'C';        // Group, data id, chunk index.
inline constexpr char data = 'D';         // Group, data id.
inline constexpr char fence = 'F';        // Ordinal.
inline constexpr char incarnation = 'I';  // Incarnation.
inline constexpr char journal = 'J';      // Sequence.
inline constexpr char target = 'S';
inline constexpr char tombstones = 'T';  // Time of the delete, a random number.
inline constexpr char used = 'U';        // Address.

}  // namespace tag

inline std::string key_of(DataKey data) { return make_key(tag::data, data.group, data.id); }

inline std::string key_of(ChunkKey chunk) {
  return make_key(tag::chunk, chunk.data.group, chunk.data.id, chunk.index);
}

}  // namespace weft
