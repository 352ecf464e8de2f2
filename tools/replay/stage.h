#pragma once

#include <deque>
#include <functional>

#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"
#include "tools/replay/tree.h"

namespace weft::replay {

// A new directory that stands for the top of the traced mount. Only its owner may enter it.
class Stage {
 public:
  static Result<Stage> make_in(const std::string& directory);

  // Only to show: whoever may write above the stage can make this path lead elsewhere.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int fd() const { return fd_.get(); }

  // A path that goes through `fd`, for calls that take no directory's descriptor.
  [[nodiscard]] std::string path_to(std::string_view relative) const;

  // Makes the props, and drops their pages from this node's cache. Meanwhile it calls `pulse` with
  // the count of those that are made, and stops if that fails.
  Status furnish(const std::deque<Prop>& props, const std::function<Status(size_t)>& pulse) const;

  // Removes it all, or only what is the replay's own.
  Status clear(bool keep_tree) const;

 private:
  Stage(std::string path, Descriptor fd) : path_(std::move(path)), fd_(std::move(fd)) {}

  [[nodiscard]] Status check_private() const;
  [[nodiscard]] Status check_room(const std::deque<Prop>& props) const;

  std::string path_;
  Descriptor fd_;
};

}  // namespace weft::replay
