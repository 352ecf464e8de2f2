#pragma once

#include <functional>

#include "common/runtime/link.h"

namespace weft::metrics {

class Sheet;

// Has its owner's figures added to every reading of this thread's reactor, for as long as it lives.
// It dies on the thread that made it. Declare it after the members that it reads.
class Source : public Link {
 public:
  explicit Source(std::function<void(Sheet&)> write);

  // Asks each source of this thread.
  static void write_all(Sheet& sheet);

 private:
  std::function<void(Sheet&)> write_;
};

}  // namespace weft::metrics
