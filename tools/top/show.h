#pragma once

#include "common/runtime/event_loop.h"
#include "tools/top/columns.h"
#include "tools/top/watcher.h"

// The two ways to show a watcher's frames.
namespace weft::top {

// Redraws the terminal until the user quits, and then destroys the loop's tasks.
Status show_live(EventLoop& loop, Watcher& watcher, Choice choice);

struct Printing {
  bool json = false;
  std::optional<int64_t> count;  // Else without end.
};

Status print_frames(EventLoop& loop, Watcher& watcher, const Choice& choice, Printing how);

}  // namespace weft::top
