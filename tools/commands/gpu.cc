#include <algorithm>

#include "client/gpu/kernel_module.h"
#include "client/gpu/registrations.h"
#include "common/config/quantity.h"
#include "common/fabric/fabric_transport.h"
#include "tools/cli/json.h"
#include "tools/cli/output.h"
#include "tools/cluster/survey.h"
#include "tools/commands/commands.h"
#include "tools/commands/gpu_path.h"
#include "tools/commands/gpu_trial.h"
#include "tools/paths/control.h"

namespace weft::commands {
namespace {

using cli::Json;

constexpr size_t trial_size = 2 * mib;

// From worst to best.
enum class Path : uint8_t { none, staged, direct };

const char* name_of(Path path) {
  return std::array{"none", "staged", "direct"}[std::to_underlying(path)];
}

struct Verdict {
  Path path = Path::none;
  std::string reason;
  std::optional<std::string> method{};
  std::optional<Trial> trial{};
};

struct Report {
  Verdict node;  // That of the worst GPU.
  std::optional<std::string> driver;
  std::optional<std::string> provider;
  std::vector<std::pair<gpu::GpuTraits, Verdict>> gpus;
};

// Without a cluster there is no trial, and the fabric is the one that "weft up" would choose.
struct Setting {
  std::optional<TrialPlace> place;
  FabricOptions fabric;
};

Result<Setting> find_setting(const cli::Arguments& arguments) {
  std::string path = arguments.value("--cluster").value_or("");
  if (arguments.operands.size() > 1) {
    path = arguments.operands[1];
    const Result<pb::MountInfo> mount = mount_info_of(path);
    if (mount) {
      return Setting{TrialPlace{.path = path, .mounted = true},
                     {.provider = mount->provider(), .toward = mount->coordinator()}};
    }
    if (!mount.failed_with(EOPNOTSUPP)) return fail(mount.error());
  } else if (const char* variable = std::getenv("WEFT_CLUSTER");
             path.empty() && variable != nullptr) {
    path = variable;
  }
  if (path.empty()) return Setting{};
  WEFT_ASSIGN(const Config config, load_cluster(path));
  return Setting{TrialPlace{.path = config.path},
                 {.provider = config.provider, .toward = config.coordinators.front().listen}};
}

Result<std::unique_ptr<Transport>> open_transport(EventLoop& loop, const Setting& setting) {
  FabricOptions options = setting.fabric;
  if (options.toward.empty()) {
    WEFT_ASSIGN(const FabricChoice choice, probe_fabric("auto"));
    options.listen = HostPort{.host = choice.host, .port = 0}.text();
  }
  options.gpu_memory = true;
  WEFT_ASSIGN(auto transport, open_fabric(loop, options));
  return transport;
}

// Takes the steps that libweft does, and gives the method.
Result<std::string> try_direct(Transport& transport, const gpu::Allocation& allocation,
                               const gpu::GpuTraits& traits) {
  WEFT_TRY(checksum_kernel(allocation));
  WEFT_ASSIGN(const GpuRegion registered, register_allocation(transport, allocation, traits));
  return std::string(registered.method);
}

Result<Verdict> judge(int ordinal, const gpu::GpuTraits& traits, Transport& transport,
                      const std::optional<TrialPlace>& place) {
  WEFT_ASSIGN(const auto memory, gpu::OwnedMemory::allocate(ordinal, trial_size));
  WEFT_ASSIGN(const auto allocation, gpu::find_allocation(memory->span()));
  if (!allocation) return fail(EIO, "CUDA does not know the memory that it has allocated");
  const Result<std::string> method = try_direct(transport, *allocation, traits);
  Verdict verdict =
      method ? Verdict{Path::direct, "the network card takes GPU memory by " + *method, *method}
             : Verdict{Path::staged, method.error().message()};
  if (!place) return verdict;

  const Result<Trial> trial = run_trial(*place, *memory);
  if (!trial) return fail(EIO, "the trial transfer failed: {}", trial.error().message());
  verdict.trial = *trial;
  if (method && trial->staged_bytes > 0) {
    verdict.path = Path::staged;
    verdict.reason += ", and yet the trial's bytes were staged";
  }
  return verdict;
}

Result<Report> examine(const Setting& setting) {
  WEFT_ASSIGN(const auto loop, EventLoop::create());
  const auto opened = open_transport(*loop, setting);
  Report report;
  if (const auto version = gpu::driver_version()) report.driver = *version;
  if (!opened) {
    report.node.reason = "the fabric cannot be opened: " + opened.error().message();
    return report;
  }
  Transport& transport = **opened;
  report.provider = transport.provider();

  const auto gpus = gpu::list_gpus();
  if (!gpus) report.node.reason = gpus.error().message();
  for (int ordinal = 0;
       const gpu::GpuTraits& traits : gpus.value_or(std::vector<gpu::GpuTraits>())) {
    const Result<Verdict> judged = judge(ordinal, traits, transport, setting.place);
    const Verdict verdict = judged ? *judged : Verdict{.reason = judged.error().message()};
    report.gpus.emplace_back(traits, verdict);
    if (ordinal++ == 0 || verdict.path < report.node.path) report.node = verdict;
  }
  return report;
}

std::string capability_of(const gpu::GpuTraits& traits) {
  return fmt::format("{}.{}", traits.capability_major, traits.capability_minor);
}

Json::Object as_json(const Verdict& verdict) {
  Json trial;
  if (verdict.trial) {
    trial = Json::Object{{"direct_bytes", verdict.trial->direct_bytes},
                         {"staged_bytes", verdict.trial->staged_bytes}};
  }
  return {{"path", name_of(verdict.path)},
          {"reason", verdict.reason},
          {"method", verdict.method},
          {"trial", trial}};
}

void print_as_json(const Report& report) {
  Json::Array gpus;
  for (const auto& [traits, verdict] : report.gpus) {
    Json::Object gpu = as_json(verdict);
    gpu.insert(gpu.begin(), {{"name", traits.name},
                             {"capability", capability_of(traits)},
                             {"rdma", traits.rdma},
                             {"dmabuf", traits.dmabuf}});
    gpus.emplace_back(std::move(gpu));
  }
  Json::Object all = as_json(report.node);
  all.insert(all.end(), {{"driver", report.driver}, {"provider", report.provider}, {"gpus", gpus}});
  cli::print_json(all);
}

std::string trial_text(const Verdict& verdict) {
  if (!verdict.trial) return verdict.path == Path::none ? "failed" : "none, without a cluster";
  return fmt::format("passed: {} direct, {} staged", format_size(verdict.trial->direct_bytes),
                     format_size(verdict.trial->staged_bytes));
}

void print_as_text(const Report& report) {
  cli::print_table("<<", {{"Path:", name_of(report.node.path)},
                          {"Reason:", report.node.reason},
                          {"CUDA driver:", report.driver.value_or("none")},
                          {"Provider:", report.provider.value_or("none")}});
  if (report.gpus.empty()) return;
  std::vector<std::vector<std::string>> rows{
      {"GPU", "NAME", "CAPABILITY", "PATH", "METHOD", "TRIAL"}};
  for (const auto& [traits, verdict] : report.gpus) {
    rows.push_back({std::to_string(rows.size() - 1), traits.name, capability_of(traits),
                    name_of(verdict.path), verdict.method.value_or("-"), trial_text(verdict)});
  }
  cli::print_line("");
  cli::print_table("<<<<<<", rows);
}

Status run(const cli::Arguments& arguments) {
  if (arguments.operands[0] != "check") {
    return fail(cli::bad_usage, R"(gpu takes "check", and not "{}")", arguments.operands[0]);
  }
  WEFT_ASSIGN(const Setting setting, find_setting(arguments));
  WEFT_ASSIGN(Report report, examine(setting));
  if (!setting.place) {
    report.node.reason += ". No trial transfer was made: name a directory on a mount, or a cluster";
  }
  if (arguments.has("--json")) {
    print_as_json(report);
  } else {
    print_as_text(report);
  }
  if (report.node.path != Path::direct) return fail(cli::already_reported);
  return {};
}

}  // namespace

Result<GpuPath> find_gpu_path(const FabricOptions& fabric) {
  WEFT_ASSIGN(const Report report, examine({.fabric = fabric}));
  return GpuPath{name_of(report.node.path), report.node.reason, report.gpus.size()};
}

cli::Command gpu() {
  return {
      .name = "gpu",
      .operands = "check [PATH]",
      .summary = "Check whether bytes go straight to this node's GPUs",
      .details =
          "PATH is a writable directory on a mount, or a cluster's folder. Given a cluster, it\n"
          "makes a trial transfer with each GPU. It exits 0 only if all of them go direct.",
      .flags = {cluster_flag, cli::json_flag},
      .examples = {"weft gpu check /mnt/weft/scratch", "weft gpu check --json",
                   "CUDA_VISIBLE_DEVICES=3 weft gpu check --cluster /etc/weft/cluster.toml"},
      .run = run};
}

}  // namespace weft::commands
