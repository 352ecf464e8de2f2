#pragma once

#include <vector>

#include "common/cluster/ids.h"
#include "common/layout/geometry.h"
#include "common/proto/inode.pb.h"
#include "common/runtime/result.h"

// From a file offset to a group, by arithmetic.
namespace weft {

inline constexpr uint64_t stripe_size_step = 64 * kib;
inline constexpr uint64_t max_stripe_size = 4 * gib;
inline constexpr uint64_t stock_stripe_size = mib;
inline constexpr int max_stripe_count = 256;
inline constexpr int max_layout_extents = 16;

// A run of bytes that lies in one group and one chunk.
struct Piece {
  GroupId group{};
  uint64_t offset = 0;
  uint64_t length = 0;

  [[nodiscard]] uint64_t end() const { return offset + length; }
};

// The longest piece that starts at the offset. The layout must have passed check_layout.
Piece piece_at(const pb::Layout& layout, uint64_t offset);

// The groups that can hold bytes below `end`, each once, in order of id.
std::vector<GroupId> groups_of(const pb::Layout& layout, uint64_t end = max_file_size);

// Only those that the file's size reaches. It is whole without the others, even if they are lost.
std::vector<GroupId> groups_reached(const pb::Inode& inode);

Status check_layout(const pb::Layout& layout);

// What can be said of a wish without the map. Fails with EINVAL and the reason.
Status check_spec(const pb::LayoutSpec& spec);

// One target for a file's first 4 MiB, and all of them for the rest.
pb::LayoutSpec stock_layout();

}  // namespace weft
