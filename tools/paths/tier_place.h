#pragma once

#include <string>

#include "common/proto/tier.pb.h"
#include "common/runtime/result.h"

namespace weft {

// Where a path lies below the nearest attached directory.
struct TierPlace {
  [[nodiscard]] std::string url() const {
    return "s3://" + attachment.bucket() + "/" + attachment.prefix() + path;
  }
  [[nodiscard]] TierPlace below(const std::string& name) const {
    return {directory, attachment, path.empty() ? name : path + "/" + name};
  }

  uint64_t directory = 0;  // 0 if there is none.
  pb::Attachment attachment;
  std::string path;
};

// The path need not exist. ENOENT says that nothing at or above it is attached.
Result<TierPlace> tier_place_of(const std::string& path);

// For a file on a mount. Only archiving needs its place.
Status move_path(const std::string& path, pb::MoveRequest::Action action,
                 const TierPlace& place = {});

}  // namespace weft
