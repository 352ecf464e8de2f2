#include "tools/host/systemd.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "tools/host/files.h"
#include "tools/host/process.h"

namespace weft::systemd {
namespace {

std::string unit_word(std::string_view text) {
  std::string word = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') word += '\\';
    if (c == '%') word += '%';
    word += c;
  }
  return word + '"';
}

}  // namespace

bool can_manage(const std::string& unit) {
  return ::geteuid() == 0 && ::access("/run/systemd/system", F_OK) == 0 &&
         run_program({"systemctl", "cat", "--no-pager", unit});
}

Status enable(const std::string& unit, const std::vector<std::string>& dirs) {
  std::string text = "# Written by \"weft join\".\n[Unit]\n";
  for (const std::string& dir : dirs) text += fmt::format("RequiresMountsFor={}\n", unit_word(dir));
  const std::string folder = fmt::format("/etc/systemd/system/{}.d", unit);
  WEFT_TRY(make_directories(folder));
  WEFT_TRY(replace_file(folder + "/drives.conf", text));
  return run_program({"systemctl", "enable", "--quiet", unit});  // It reloads the units too.
}

Status start(const std::string& unit) {
  if (run_program({"systemctl", "start", unit})) return {};
  return fail(EIO, R"({0} cannot start; see "journalctl -u {0}")", unit);
}

void notify(std::string_view state) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view path = variable != nullptr ? variable : "";
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path.starts_with('@')) address.sun_path[0] = '\0';
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ::sendto(socket.get(), state.data(), state.size(), MSG_NOSIGNAL,
           reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + path.size());
}

}  // namespace weft::systemd
