#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "tools/commands/commands.h"

namespace {

// If a standard stream came closed, the next file opened would take its place, and our output.
void fill_standard_streams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

// mount(8) has 1 for bad usage, and 32 for a failure.
int as_mount_status(int status) {
  if (status == 0) return 0;
  return status == 2 ? 1 : 32;
}

}  // namespace

int main(int argc, char** argv) {
  namespace commands = weft::commands;

  fill_standard_streams();
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::string_view(argv[0]).ends_with("mount.weft")) {
    return as_mount_status(weft::cli::execute(commands::mount_helper(), words));
  }
  const std::array all{
      commands::up(),          commands::down(),    commands::init(),    commands::join(),
      commands::mount(),       commands::key(),     commands::status(),  commands::df(),
      commands::stats(),       commands::metrics(), commands::top(),     commands::trace(),
      commands::replay(),      commands::doctor(),  commands::sweep(),   commands::clients(),
      commands::evict(),       commands::share(),   commands::quota(),   commands::setquota(),
      commands::rebalance(),   commands::drain(),   commands::retire(),  commands::fsck(),
      commands::scrub(),       commands::backup(),  commands::restore(), commands::setstripe(),
      commands::getstripe(),   commands::migrate(), commands::mkdir(),   commands::getdirstripe(),
      commands::placement(),   commands::where(),   commands::ckpt(),    commands::dataset(),
      commands::tier(),        commands::bench(),   commands::plan(),    commands::gpu(),
      commands::coordinator(), commands::meta(),    commands::storage(), commands::etcd(),
      commands::completion(),  commands::manual()};
  return weft::cli::dispatch(all, words);
}
