#pragma once

#include "common/cluster/ids.h"
#include "common/kv/key.h"
#include "common/layout/partition.h"

// The keys of a shard's store. docs/metadata-format.md describes their values.
namespace weft::meta::key {

inline constexpr char quota_tag = 'A';
inline constexpr char limited_tag = 'B';
inline constexpr char cut_tag = 'C';
inline constexpr char decision_tag = 'D';
inline constexpr char entry_tag = 'E';
inline constexpr char informed_tag = 'F';
inline constexpr char garbage_tag = 'G';
inline constexpr char head_tag = 'H';
inline constexpr char inode_tag = 'I';
inline constexpr char policy_tag = 'J';
inline constexpr char object_tag = 'K';
inline constexpr char migration_tag = 'M';
inline constexpr char labelling_tag = 'N';
inline constexpr char orphan_tag = 'O';
inline constexpr char partition_tag = 'P';
inline constexpr char share_tag = 'Q';
inline constexpr char reply_tag = 'R';
inline constexpr char session_tag = 'S';
inline constexpr char intent_tag = 'T';
inline constexpr char unused_tag = 'U';
inline constexpr char written_tag = 'W';
inline constexpr char restored_tag = 'X';

inline std::string inode(InodeId id) { return make_key(inode_tag, id); }
inline std::string partition(InodeId directory) { return make_key(partition_tag, directory); }
inline std::string entry(InodeId directory, std::string_view name) {
  return make_key(entry_tag, directory, name_hash(name)).append(name);
}
inline constexpr size_t name_offset = 1 + (2 * sizeof(uint64_t));
inline bool is_entry(std::string_view key) {
  return key.size() >= name_offset && key.front() == entry_tag;
}
inline std::string_view name_in(std::string_view entry_key) {
  return entry_key.substr(name_offset);
}

// Whether the key is a tag and one number.
inline bool is_numbered(std::string_view key) { return key.size() == 1 + sizeof(uint64_t); }

inline constexpr uint64_t counter_end = uint64_t{1} << id_counter_bits;
constexpr uint64_t counter_of(uint64_t id) { return id % counter_end; }

}  // namespace weft::meta::key
