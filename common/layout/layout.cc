#include "common/layout/layout.h"

#include <algorithm>
#include <set>

namespace weft {
namespace {

uint64_t end_of(const auto& extent) { return extent.end() == 0 ? UINT64_MAX : extent.end(); }

Status check_stripe_size(uint64_t size) {
  if (size == 0 || size % stripe_size_step != 0 || size > max_stripe_size) {
    return fail(EINVAL, "a stripe size is a multiple of 64 KiB up to 4 GiB, and {} is not", size);
  }
  return {};
}

Status check_ends(const auto& extents) {
  if (extents.size() > max_layout_extents) {
    return fail(EINVAL, "a layout has at most {} extents", max_layout_extents);
  }
  uint64_t start = 0;
  for (const auto& extent : extents) {
    if (end_of(extent) <= start) return fail(EINVAL, "each extent must end after the one before");
    if (extent.end() % stripe_size_step != 0 || extent.end() > max_file_size) {
      return fail(EINVAL, "an extent ends at a multiple of 64 KiB up to 1 EiB, and {} is not",
                  extent.end());
    }
    start = end_of(extent);
  }
  if (start != UINT64_MAX) {
    return fail(EINVAL, "the last extent must reach the end of the file (-E -1)");
  }
  return {};
}

Status check_targets(const pb::LayoutSpec::Extent& extent) {
  const auto& targets = extent.targets();
  if (extent.stripe_count() < -1 || extent.stripe_count() > max_stripe_count ||
      targets.size() > max_stripe_count) {
    return fail(EINVAL, "a stripe count is -1 (all targets) or at most {}", max_stripe_count);
  }
  if (targets.empty()) return {};
  if (std::set(targets.begin(), targets.end()).size() != static_cast<size_t>(targets.size())) {
    return fail(EINVAL, "the list of targets names one twice");
  }
  if (extent.stripe_count() > 0 && extent.stripe_count() != targets.size()) {
    return fail(EINVAL, "the stripe count is {}, but {} targets are listed", extent.stripe_count(),
                targets.size());
  }
  if (extent.has_first_target() && std::ranges::count(targets, extent.first_target()) == 0) {
    return fail(EINVAL, "the first target, {}, is not in the list", extent.first_target());
  }
  return {};
}

}  // namespace

Piece piece_at(const pb::Layout& layout, uint64_t offset) {
  const auto extent = std::ranges::find_if(
      layout.extents(), [offset](const auto& candidate) { return offset < end_of(candidate); });
  WEFT_ASSERT(extent != layout.extents().end());

  const uint64_t stripe = offset / extent->stripe_size();
  const auto count = static_cast<uint64_t>(extent->groups_size());
  uint64_t end = std::min(round_down(offset, chunk_size) + chunk_size, end_of(*extent));
  if (count > 1) end = std::min(end, (stripe + 1) * extent->stripe_size());
  return {.group = GroupId{extent->groups(static_cast<int>(stripe % count))},
          .offset = offset,
          .length = end - offset};
}

std::vector<GroupId> groups_of(const pb::Layout& layout, uint64_t end) {
  std::set<GroupId> groups;
  uint64_t start = 0;
  for (const auto& extent : layout.extents()) {
    if (start >= end) break;
    for (const uint32_t group : extent.groups()) groups.insert(GroupId{group});
    start = end_of(extent);
  }
  return {groups.begin(), groups.end()};
}

std::vector<GroupId> groups_reached(const pb::Inode& inode) {
  if (inode.content() != pb::Inode::STRIPED) return {};
  std::set<GroupId> groups;
  uint64_t start = 0;
  for (const auto& extent : inode.layout().extents()) {
    const uint64_t end = extent.end() == 0 ? inode.size() : std::min(extent.end(), inode.size());
    if (start >= end) break;
    const uint64_t first = start / extent.stripe_size();
    const auto count = static_cast<uint64_t>(extent.groups_size());
    const uint64_t last = std::min((end - 1) / extent.stripe_size(), first + count - 1);
    for (uint64_t stripe = first; stripe <= last; ++stripe) {
      groups.insert(GroupId{extent.groups(static_cast<int>(stripe % count))});
    }
    start = end;
  }
  return {groups.begin(), groups.end()};
}

Status check_layout(const pb::Layout& layout) {
  WEFT_TRY(check_ends(layout.extents()));
  for (const auto& extent : layout.extents()) {
    WEFT_TRY(check_stripe_size(extent.stripe_size()));
    if (extent.groups().empty()) return fail(EINVAL, "an extent of the layout has no group");
  }
  return {};
}

Status check_spec(const pb::LayoutSpec& spec) {
  if (spec.extents().empty()) return {};
  WEFT_TRY(check_ends(spec.extents()));
  for (const auto& extent : spec.extents()) {
    if (extent.stripe_size() != 0) WEFT_TRY(check_stripe_size(extent.stripe_size()));
    WEFT_TRY(check_targets(extent));
  }
  return {};
}

pb::LayoutSpec stock_layout() {
  pb::LayoutSpec spec;
  auto& small = *spec.add_extents();
  small.set_end(4 * mib);
  small.set_stripe_count(1);
  spec.add_extents()->set_stripe_count(-1);
  return spec;
}

}  // namespace weft
