#include "tools/cli/output.h"
#include "tools/cluster/folder.h"
#include "tools/cluster/mounting.h"
#include "tools/commands/commands.h"
#include "tools/host/mount_table.h"

namespace weft::commands {
namespace {

Status end_own_mount(const Config& config) {
  resume_own_mount(config);
  WEFT_ASSIGN(const std::string path, own_mount_path(config));
  WEFT_ASSIGN(const bool mounted, clear_dead_mounts(path, config.cluster));
  if (mounted) {
    if (const Status status = unmount(path); !status) {
      return fail(status.error().code, "{}. Nothing was stopped", status.error().cause);
    }
  }
  // The process finishes the client's writes first, and needs the services for that.
  WEFT_ASSIGN(std::optional<Process> process, mount_presence(config).holder());
  if (!process || process->ends_within(config.settings.deadline)) return {};
  std::vector<Process> late;
  late.push_back(*std::move(process));
  return stop_all(late);
}

Status stop_role(const Config& config, Role role) {
  std::vector<Process> processes;
  for (const Service& service : services_of(config)) {
    if (role_of(service.node) != role) continue;
    WEFT_ASSIGN(std::optional<Process> process, service.process());
    if (process) processes.push_back(*std::move(process));
    // A leader of etcd waits for seconds to hand over to a member that is stopping too.
    if (role == etcd_role) WEFT_TRY(stop_all(std::exchange(processes, {})));
  }
  return stop_all(processes);
}

Status warn_of_other_mounts(const Config& config) {
  WEFT_ASSIGN(const std::vector<MountEntry> mounts, weft_mounts());
  for (const MountEntry& entry : mounts) {
    if (entry.source != mount_source(config.cluster)) continue;
    cli::warn(fmt::format(R"({} is still mounted, and stalls until "weft up"; umount ends it)",
                          entry.path));
  }
  return {};
}

Status run(const cli::Arguments& arguments) {
  WEFT_ASSIGN(const Config config, load_cluster(arguments.operands[0]));
  WEFT_ASSIGN(const Descriptor turn, lock_folder(beside(config, "")));
  WEFT_TRY(end_own_mount(config));
  // Each role may still need the later ones as it stops.
  for (const Role role : {Role::meta, Role::storage, Role::coordinator, etcd_role}) {
    WEFT_TRY(stop_role(config, role));
  }
  return warn_of_other_mounts(config);
}

}  // namespace

cli::Command down() {
  return {.name = "down",
          .operands = "DIR",
          .summary = "Unmount DIR/mnt and stop the cluster, keeping its data",
          .details = "If the mount is busy, it stops nothing. It leaves other mounts alone.",
          .flags = {},
          .examples = {"weft down ~/demo"},
          .run = run};
}

}  // namespace weft::commands
