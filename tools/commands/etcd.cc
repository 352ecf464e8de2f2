#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "tools/cluster/local_etcd.h"
#include "tools/cluster/service_process.h"
#include "tools/commands/commands.h"

namespace weft::commands {
namespace {

Status become(const std::string& program, std::vector<std::string> words) {
  words.insert(words.begin(), program);
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  // etcd takes settings from these, which are meant for another etcd than ours.
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("ETCD_") || text.starts_with("ETCD_UNSUPPORTED_ARCH="))
      environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::execve(argv[0], argv.data(), environment.data());
  return fail_errno("cannot run " + program);
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const uint32_t id, service_id(arguments));
  return Daemon::run(arguments, [&](Daemon& daemon) -> Status {
    WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
    WEFT_ASSIGN(const Service service, find_service(config, node_id(etcd_role, id)));
    WEFT_ASSIGN(const std::string program, find_etcd());
    // The lock outlives the exec, so etcd is found and stopped like any other service.
    WEFT_ASSIGN(const std::vector<Descriptor> locks, service.take_dirs());
    ::fcntl(locks.front().get(), F_SETFD, 0);

    const Config::Etcd local = config.etcd.value_or(Config::Etcd());
    const auto member = std::ranges::find(local.members, id, &Config::Etcd::Member::id);
    WEFT_ASSIGN(const auto words, etcd_arguments(config, local, *member));
    daemon.serving();
    return become(program, words);
  });
}

}  // namespace

cli::Command etcd() {
  return {.name = "etcd",
          .operands = "CONFIG",
          .summary = "Run a member of etcd in the foreground",
          .details = "It becomes the etcd program, with the flags that the config calls for.",
          .flags = {{"--id", "N", "Which [[etcd.members]] of the config"}, log_flag, ready_flag},
          .examples = {"weft etcd ~/demo/cluster.toml --id 0"},
          .run = run};
}

}  // namespace weft::commands
