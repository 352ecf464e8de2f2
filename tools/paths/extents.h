#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/proto/control.pb.h"

// A file's layout or a directory's default, in terms of targets and with the defaults filled in.
namespace weft {

struct ExtentView {
  uint64_t start = 0;
  std::optional<uint64_t> end;
  uint64_t stripe_size = 0;
  int64_t stripe_count = 0;   // -1 is all targets, in a directory's default.
  int64_t first_target = -1;  // -1 if it is yet to be chosen.
  std::string pool;
  std::vector<std::vector<uint32_t>> stripes;  // The targets that hold each one's copies.
};

// Empty for what has no layout, such as a pipe.
std::vector<ExtentView> extents_of(const pb::PathInfo& info);

// The extent that holds this offset; an empty one if there is none.
ExtentView extent_at(const std::vector<ExtentView>& extents, uint64_t offset);

// The targets of the bytes from `start` up to `end`, in order of id.
std::vector<uint32_t> targets_between(const std::vector<ExtentView>& extents, uint64_t start,
                                      uint64_t end);

}  // namespace weft
