#include "tools/paths/extents.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "common/layout/layout.h"

namespace weft {
namespace {

ExtentView view_of(const pb::LayoutSpec::Extent& extent, const pb::PathInfo& /*info*/) {
  ExtentView view;
  view.stripe_count = extent.stripe_count() == 0 ? 1 : extent.stripe_count();
  for (const uint32_t target : extent.targets()) view.stripes.push_back({target});
  if (!extent.targets().empty()) {
    view.stripe_count = extent.targets_size();
    view.first_target = extent.targets(0);
  }
  if (extent.has_first_target()) view.first_target = extent.first_target();
  return view;
}

ExtentView view_of(const pb::Layout::Extent& extent, const pb::PathInfo& info) {
  ExtentView view;
  view.stripe_count = extent.groups_size();
  for (const uint32_t group : extent.groups()) {
    std::vector<uint32_t>& members = view.stripes.emplace_back();
    if (const auto found = info.groups().find(group); found != info.groups().end()) {
      members.assign(found->second.targets().begin(), found->second.targets().end());
    }
  }
  if (!view.stripes.empty() && !view.stripes[0].empty()) view.first_target = view.stripes[0][0];
  return view;
}

std::vector<ExtentView> views_of(const auto& layout, const pb::PathInfo& info) {
  std::vector<ExtentView> views;
  uint64_t start = 0;
  for (const auto& extent : layout.extents()) {
    ExtentView& view = views.emplace_back(view_of(extent, info));
    view.start = std::exchange(start, extent.end());
    if (extent.end() != 0) view.end = extent.end();
    view.stripe_size = extent.stripe_size() == 0 ? stock_stripe_size : extent.stripe_size();
    view.pool = extent.pool();
  }
  return views;
}

}  // namespace

std::vector<ExtentView> extents_of(const pb::PathInfo& info) {
  const pb::Inode& inode = info.inode();
  if (!S_ISDIR(inode.mode())) return views_of(inode.layout(), info);
  const bool has_default = !inode.default_layout().extents().empty();
  return views_of(has_default ? inode.default_layout() : stock_layout(), info);
}

ExtentView extent_at(const std::vector<ExtentView>& extents, uint64_t offset) {
  const auto found = std::ranges::find_if(
      extents, [offset](const ExtentView& extent) { return !extent.end || offset < *extent.end; });
  return found == extents.end() ? ExtentView() : *found;
}

std::vector<uint32_t> targets_between(const std::vector<ExtentView>& extents, uint64_t start,
                                      uint64_t end) {
  std::set<uint32_t> targets;
  for (const ExtentView& extent : extents) {
    const uint64_t from = std::max(start, extent.start);
    const uint64_t to = std::min(end, extent.end.value_or(end));
    if (from >= to) continue;
    const uint64_t first = from / extent.stripe_size;
    const uint64_t past =
        std::min(((to - 1) / extent.stripe_size) + 1, first + extent.stripes.size());
    for (uint64_t stripe = first; stripe < past; ++stripe) {
      const std::vector<uint32_t>& members = extent.stripes[stripe % extent.stripes.size()];
      targets.insert(members.begin(), members.end());
    }
  }
  return {targets.begin(), targets.end()};
}

}  // namespace weft
