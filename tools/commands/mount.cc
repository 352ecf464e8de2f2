#include "client/fuse/mount.h"

#include "tools/cluster/folder.h"
#include "tools/cluster/mounting.h"
#include "tools/commands/commands.h"
#include "tools/host/files.h"

namespace weft::commands {
namespace {

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const std::string path, resolve_path(arguments.operands[1]));
  MountWish wish{.key = arguments.value("--key"),
                 .subdir = arguments.value("--subdir").value_or(""),
                 .read_only = arguments.has("--read-only"),
                 .metrics = arguments.value("--metrics")};
  if (wish.metrics) WEFT_TRY(cli::for_flag("--metrics", HostPort::parse(*wish.metrics)));
  WEFT_ASSIGN(wish.cache, CacheWish::from(arguments));
  if (wish.key) {
    WEFT_ASSIGN(wish.key, resolve_path(*wish.key));
  }
  if (arguments.has("--foreground")) {
    return Daemon::run(arguments, [&](Daemon& daemon) -> Status {
      WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
      return serve_mount(daemon, config, path, wish);
    });
  }

  WEFT_TRY(fuse::check_fuse());
  WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
  std::optional<std::string> log = arguments.value("--log");
  if (log) {
    WEFT_ASSIGN(log, resolve_path(*log));
  }
  return start_mount(config, path, log, wish);
}

}  // namespace

cli::Command mount() {
  return {
      .name = "mount",
      .operands = "CONFIG PATH",
      .summary = "Mount a cluster, as one more client",
      .details =
          "It makes PATH if need be, and returns once it is mounted. \"umount PATH\" ends\n"
          "it; an ordinary user types \"fusermount3 -u PATH\".",
      .flags = {{"--key", "FILE", "The client key (default: $WEFT_KEY, or the config's)"},
                {"--subdir", "DIR", "Mount this directory, in place of all that the key reaches"},
                {"-r,--read-only", "", "Refuse changes"},
                cache_flag,
                cache_size_flag,
                {"--metrics", "HOST:PORT", "Serve metrics to Prometheus there"},
                {"-f,--foreground", "", "Stay, and log to standard error"},
                log_flag,
                ready_flag},
      .examples = {"weft mount /etc/weft/cluster.toml /mnt/weft",
                   "weft mount /etc/weft/cluster.toml /data --subdir datasets --read-only",
                   "weft mount /etc/weft/cluster.toml /mnt/weft --cache /nvme/weft --cache-size 3T",
                   "weft mount ~/demo/cluster.toml ~/second --foreground"},
      .run = run};
}

}  // namespace weft::commands
