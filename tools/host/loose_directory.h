#pragma once

#include <string>

#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"

namespace weft {

// An open directory that does not make its mount busy, since it is opened in a private copy of the
// mount. The filesystem still lives until this is gone, so let go once it is unmounted.
//
// Where the kernel allows the process no mount namespace, it is an ordinary open directory.
class LooseDirectory {
 public:
  static Result<LooseDirectory> open(const std::string& path);

  [[nodiscard]] int get() const { return directory_.get(); }

  // Whether our mount table had the filesystem, and no longer does. It asks no filesystem.
  [[nodiscard]] bool is_unmounted();

 private:
  Descriptor directory_;
  Descriptor table_;  // To poll for changes. None if it never had the filesystem.
  std::string device_;
  bool unmounted_ = false;
};

}  // namespace weft
