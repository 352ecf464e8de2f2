#include "tools/top/terminal.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace weft::top {
namespace {

// The alternate screen, no cursor and no wrapping, and their opposites.
constexpr std::string_view enter_codes = "\033[?1049h\033[?25l\033[?7l";
constexpr std::string_view leave_codes = "\033[m\033[?7h\033[?25h\033[?1049l";

constexpr std::array ending_signals{SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGTRAP, SIGABRT,
                                    SIGBUS,  SIGFPE,  SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE,
                                    SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS};
constexpr std::array ringing_signals{SIGWINCH, SIGTSTP, SIGCONT};

// What the handlers use.
termios found_modes;
int bell_descriptor = -1;
std::atomic<bool> must_stop;
std::atomic<bool> was_continued;

std::map<int, struct sigaction> found_actions;

// These four may run in a signal's handler.
void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(STDOUT_FILENO, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT, .revents = 0};
      ::poll(&output, 1, -1);
    } else if (errno != EINTR) {
      return;  // The input tells that the terminal has gone.
    }
  }
}

void put_back() {
  ::tcsetattr(STDIN_FILENO, TCSANOW, &found_modes);
  write_all(leave_codes);
}

// The process dies of the signal, so that its parent learns the truth. That comes first, so a
// second one ends it even if the terminal takes no output.
void on_ending_signal(int number) {
  std::signal(number, SIG_DFL);
  put_back();
  std::raise(number);
}

void on_ringing_signal(int number) {
  const int interrupted = errno;
  if (number == SIGTSTP) must_stop = true;
  if (number == SIGCONT) was_continued = true;
  ::eventfd_write(bell_descriptor, 1);
  errno = interrupted;
}

// One that our parent has us ignore, as nohup does, stays ignored.
void handle(int number, void (*handler)(int)) {
  struct sigaction& found = found_actions[number];
  ::sigaction(number, nullptr, &found);
  if (found.sa_handler == SIG_IGN) return;
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  ::sigemptyset(&action.sa_mask);
  ::sigaddset(&action.sa_mask, SIGTTOU);  // Or the handler would stop in the background.
  ::sigaction(number, &action, nullptr);
}

// Ctrl-C and Ctrl-Z still send their signals. Ctrl-S would block the process.
void take_keys_singly() {
  termios modes = found_modes;
  modes.c_lflag &= ~(ICANON | ECHO);
  modes.c_iflag &= ~IXON;
  modes.c_cc[VMIN] = 1;
  modes.c_cc[VTIME] = 0;
  ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

void enter() {
  ::tcdrain(STDIN_FILENO);  // In the background, this stops us until the modes are ours to read.
  ::tcgetattr(STDIN_FILENO, &found_modes);
  for (const int number : ending_signals) handle(number, on_ending_signal);
  for (const int number : ringing_signals) handle(number, on_ringing_signal);
  take_keys_singly();
  write_all(enter_codes);
}

void leave() {
  put_back();
  for (const auto& [number, action] : found_actions) ::sigaction(number, &action, nullptr);
}

}  // namespace

bool Terminal::is_present() {
  const char* kind = std::getenv("TERM");
  const bool dumb = kind != nullptr && std::string_view(kind) == "dumb";
  return !dumb && ::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0;
}

Result<std::unique_ptr<Terminal>> Terminal::open(EventLoop& loop) {
  Descriptor bell(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!bell) return fail_errno("cannot watch for signals");
  bell_descriptor = bell.get();
  std::unique_ptr<Terminal> terminal(new Terminal(loop, std::move(bell)));
  enter();
  WEFT_TRY(loop.add(*terminal, {STDIN_FILENO, bell_descriptor}));
  return terminal;
}

Terminal::~Terminal() {
  loop_.remove(*this);
  leave();
}

Window Terminal::window() {
  winsize size{};
  const bool known = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  if (!known || size.ws_col == 0 || size.ws_row == 0) return {};
  return {.columns = size.ws_col, .rows = size.ws_row};
}

// Each line is erased before its text, since erasing after a full line takes its last character.
void Terminal::draw(const std::vector<Line>& lines) {
  std::string codes;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Line& line = lines[i];
    codes += fmt::format("\033[{}H\033[K", i + 1);
    codes += line.heading ? "\033[7m" + line.text + "\033[m" : line.text;
  }
  write_all(codes);
}

Task<std::optional<std::string>> Terminal::input() {
  while (!std::exchange(stirred_, false)) co_await changed_.wait();
  if (gone_) co_return std::nullopt;
  co_return std::exchange(typed_, {});
}

bool Terminal::poll() {
  std::array<pollfd, 2> sources{{{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0},
                                 {.fd = bell_.get(), .events = POLLIN, .revents = 0}}};
  if (::poll(sources.data(), sources.size(), 0) <= 0) return false;
  if (eventfd_t rings = 0; ::eventfd_read(bell_.get(), &rings) == 0) {
    if (must_stop.exchange(false)) {
      leave();
      std::raise(SIGTSTP);
      enter();
    }
    // After a SIGSTOP, the shell has set its own modes.
    if (was_continued.exchange(false)) take_keys_singly();
  } else {
    std::array<char, 256> keys{};
    const ssize_t size = ::read(STDIN_FILENO, keys.data(), keys.size());
    if (size > 0) typed_.append(keys.data(), size);
    gone_ = size == 0 || (size < 0 && errno != EINTR && errno != EAGAIN);
  }
  stirred_ = true;
  changed_.wake_all();
  return true;
}

}  // namespace weft::top
