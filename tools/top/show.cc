#include "tools/top/show.h"

#include <cstdio>

#include "common/runtime/log.h"
#include "tools/cli/output.h"
#include "tools/top/keys.h"
#include "tools/top/terminal.h"

namespace weft::top {
namespace {

struct Screen {
  void draw() const {
    const Window window = Terminal::window();
    if (frame) return Terminal::draw(fitted_page(*frame, choice, window));
    Terminal::draw({{.text = std::string("Measuring...").substr(0, window.columns)}});
  }

  Choice choice;
  std::optional<Frame> frame;
};

Task<> keep_drawing(Watcher* watcher, Screen* screen) {
  while (true) {
    screen->draw();
    screen->frame = co_await watcher->next();
  }
}

Task<> follow_keys(Terminal* terminal, Screen* screen) {
  while (const std::optional<std::string> typed = co_await terminal->input()) {
    const std::optional<Choice> choice =
        after_keys(*typed, screen->choice, screen->frame.value_or(Frame()), Terminal::window());
    if (!choice) co_return;
    screen->choice = *choice;
    screen->draw();
  }
}

Task<Status> keep_printing(Watcher* watcher, Choice choice, Printing how) {
  for (int64_t printed = 0; printed != how.count; ++printed) {
    const Frame frame = co_await watcher->next();
    if (how.json) {
      cli::print_json(json_of(frame, choice));
    } else {
      for (const Line& line : whole_page(frame, choice)) cli::print_line(line.text);
    }
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      co_return fail_errno("cannot write to standard output");
    }
  }
  co_return {};
}

}  // namespace

Status show_live(EventLoop& loop, Watcher& watcher, Choice choice) {
  WEFT_ASSIGN(const auto terminal, Terminal::open(loop));
  log::set_level(log::Level::off);  // Its lines would land in the tables.
  Screen screen{.choice = choice};
  spawn(keep_drawing(&watcher, &screen));
  loop.run(follow_keys(terminal.get(), &screen));
  loop.reactor().destroy_tasks();
  return {};
}

Status print_frames(EventLoop& loop, Watcher& watcher, const Choice& choice, Printing how) {
  return loop.run(keep_printing(&watcher, choice, how));
}

}  // namespace weft::top
