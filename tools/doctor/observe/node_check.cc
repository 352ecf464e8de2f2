#include "tools/doctor/observe/node_check.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "client/fuse/kernel_read_ahead.h"
#include "common/fabric/providers.h"
#include "tools/cli/plural.h"
#include "tools/commands/gpu_path.h"
#include "tools/doctor/observe/gauge.h"
#include "tools/doctor/wording.h"
#include "tools/paths/control.h"

namespace weft::doctor {
namespace {

using enum Check::Result;

const char* name_of(Check::Result result) {
  return std::array{"ok", "warning", "failed", "skipped"}[std::to_underlying(result)];
}

bool is_rdma(std::string_view provider) { return provider.starts_with("verbs"); }

bool has_rdma_device() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

Check check_provider(const std::string& provider) {
  Check check{.name = "provider", .detail = cli::printable(provider)};
  if (is_rdma(provider) || !has_rdma_device()) return check;
  check.result = warning;
  check.detail +=
      R"(, though this node has an RDMA device; see "provider" and "networks" in the config)";
  check.command = "rdma link";
  return check;
}

Check check_memory_limit(bool uses_rdma) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  Check check{.name = "locked_memory",
              .detail = limit.rlim_max == RLIM_INFINITY ? "unlimited"
                                                        : format_rounded_size(limit.rlim_max)};
  if (const Status enough = check_locked_memory(); !enough && uses_rdma) {
    check.result = failed;
    check.detail = enough.error().message();
    check.command = "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/weft.conf";
  } else if (!enough) {
    check.detail += ", which would be too little for RDMA";
  }
  return check;
}

Check check_read_ahead(const std::string& mount) {
  Check check{.name = "read_ahead", .result = skipped, .detail = "the kernel does not show it"};
  // From the kernel's cache, since a shard may be silent.
  struct statx status{};
  if (::statx(AT_FDCWD, mount.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return check;
  const std::string file = fuse::kernel_read_ahead_file(status.stx_dev_major, status.stx_dev_minor);
  uint64_t size_kb = 0;
  if (!(std::ifstream(file) >> size_kb)) return check;
  check.result = size_kb >= fuse::kernel_read_ahead_kb ? ok : warning;
  check.detail = format_rounded_size(size_kb * kib);
  if (check.result == ok) return check;
  check.detail += ", which slows mapped files";
  check.command = fmt::format("echo {} | sudo tee {}", fuse::kernel_read_ahead_kb, file);
  return check;
}

Check check_reach(const Result<Survey>& found, const std::string& place) {
  Check check{.name = "reachability", .result = failed, .command = "weft status " + typed(place)};
  if (!found) {
    check.detail = cli::printable(found.error().message());
  } else if (found->troubled() != nullptr) {
    check.detail = fmt::format("{}", fmt::join(troubles_in(*found), "; "));
  } else if (!found->in_sync()) {
    check.result = warning;
    check.detail = "all services answer, and some copies are not in sync";
  } else {
    return {
        .name = check.name,
        .detail = fmt::format("all {} answer", cli::counted(found->services.size(), "service"))};
  }
  return check;
}

Check check_gpus(const FabricOptions& fabric) {
  const Result<commands::GpuPath> found = commands::find_gpu_path(fabric);
  Check check{.name = "gpu_path", .result = warning, .command = "weft gpu check"};
  check.detail =
      cli::printable(found ? found->path + ": " + found->reason : found.error().message());
  if (found && (found->path == "direct" || found->gpus == 0)) {
    check.result = found->gpus == 0 ? skipped : ok;
    check.command.reset();
  }
  return check;
}

struct NodeCheck {
  std::vector<Check> checks;
  std::set<std::string> clusters;
  FabricOptions fabric;  // Of any one cluster.

  void add_cluster(const std::string& place) {
    const cli::Arguments named{.operands = {place}};
    const Result<Survey> found = survey(named);
    if (found) checks.push_back(check_provider(found->provider));
    checks.push_back(check_reach(found, place));
    if (const auto contact = contact_named_by(named); contact && !is_rdma(fabric.provider)) {
      fabric = {.provider = found ? found->provider : contact->provider,
                .toward = contact->coordinators.front()};
    }
  }

  void add_mount(const std::string& path) {
    const size_t first = checks.size();
    if (const Result<pb::MountInfo> info = mount_info_of(path)) {
      if (clusters.insert(info->cluster()).second) add_cluster(path);
      checks.push_back(check_read_ahead(path));
    } else {
      // One that another user has made for themselves is no fault.
      checks.push_back({.name = "mount",
                        .result = info.failed_with(EACCES) ? skipped : failed,
                        .detail = cli::printable(info.error().message())});
    }
    for (Check& check : std::span(checks).subspan(first)) check.mount = path;
  }
};

}  // namespace

std::vector<Check> check_node(const std::vector<MountEntry>& mounts,
                              const std::optional<std::string>& config) {
  NodeCheck node;
  for (const MountEntry& mount : mounts) node.add_mount(mount.path);
  if (mounts.empty()) {
    node.checks.push_back({.name = "mount",
                           .result = failed,
                           .detail = R"(there is none on this node; see "weft mount --help")"});
    if (config) node.add_cluster(*config);
  }
  node.checks.push_back(check_memory_limit(is_rdma(node.fabric.provider)));
  node.checks.push_back(check_gpus(node.fabric));
  return node.checks;
}

bool has_failed(const std::vector<Check>& checks) {
  return std::ranges::count(checks, failed, &Check::result) > 0;
}

cli::Json as_json(const std::vector<Check>& checks) {
  cli::Json::Array list;
  for (const Check& check : checks) {
    list.emplace_back(cli::Json::Object{{"check", check.name},
                                        {"mount", check.mount},
                                        {"result", name_of(check.result)},
                                        {"detail", check.detail},
                                        {"command", check.command}});
  }
  return cli::Json::Object{{"healthy", !has_failed(checks)}, {"checks", std::move(list)}};
}

void print_as_text(const std::vector<Check>& checks) {
  std::vector<std::vector<std::string>> rows{{"CHECK", "MOUNT", "RESULT", "DETAIL"}};
  for (const Check& check : checks) {
    rows.push_back({check.name, cli::printable(check.mount.value_or("-")), name_of(check.result),
                    check.detail});
  }
  cli::print_table("<<<<", rows);
  for (const Check& check : checks) {
    if (check.command) cli::say("\nFor {}:\n  {}", check.name, *check.command);
  }
}

}  // namespace weft::doctor
