#pragma once

#include <memory>

#include "common/runtime/event_loop.h"
#include "common/runtime/sync.h"
#include "tools/top/page.h"

namespace weft::top {

// The terminal on standard input and output, on its alternate screen and without echo. It is put
// back when this dies, when a signal ends the process, and for as long as Ctrl-Z stops it. A
// process has one at a time.
class Terminal final : Poller {
 public:
  static bool is_present();
  static Result<std::unique_ptr<Terminal>> open(EventLoop& loop);
  ~Terminal() override;

  [[nodiscard]] static Window window();

  // The lines fit the window.
  static void draw(const std::vector<Line>& lines);

  // Waits until keys are typed or the screen must be drawn again, and gives the keys. Gives nothing
  // once the terminal has gone.
  Task<std::optional<std::string>> input();

 private:
  Terminal(EventLoop& loop, Descriptor bell) : loop_(loop), bell_(std::move(bell)) {}

  bool poll() override;

  EventLoop& loop_;
  Descriptor bell_;  // Signals ring it.
  std::string typed_;
  bool stirred_ = false;
  bool gone_ = false;
  WaitQueue changed_;
};

}  // namespace weft::top
