#include "tools/bench/runner.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>
#include <thread>

#include "common/config/quantity.h"
#include "tools/bench/launch.h"
#include "tools/cli/output.h"
#include "tools/host/mount_table.h"
#include "tools/host/name.h"

namespace weft::bench {
namespace {

namespace fs = std::filesystem;

double process_cpu_seconds() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
         ((usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6);
}

// It includes the filesystem's daemons and kernel threads, and whatever else runs.
double node_cpu_seconds() {
  std::ifstream file("/proc/stat");
  std::string label;
  std::array<double, 7> ticks{};
  file >> label;
  for (double& count : ticks) file >> count;
  const auto [user, nice, system, idle, iowait, irq, softirq] = ticks;
  return (user + nice + system + irq + softirq) / ::sysconf(_SC_CLK_TCK);
}

// The type, source and options of the mount that holds a directory.
std::string describe_mount(const std::string& path) {
  struct statx found{};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_MNT_ID, &found) != 0) return "unknown";
  const bool has_id = (found.stx_mask & STATX_MNT_ID) != 0;
  for (const MountEntry& mount : all_mounts().value_or(std::vector<MountEntry>())) {
    if (has_id ? mount.id == found.stx_mnt_id : mount.device == device_of(found)) {
      return fmt::format("{} {} {}", mount.type, mount.source, mount.options);
    }
  }
  return "unknown";
}

// The nearest distance at which every rank finds one on another node. Zero if there is none.
size_t distance_to_other_node(const std::vector<std::string>& hosts) {
  for (size_t distance = 1; distance < hosts.size(); ++distance) {
    size_t rank = 0;
    while (rank < hosts.size() && hosts[rank] != hosts[(rank + distance) % hosts.size()]) ++rank;
    if (rank == hosts.size()) return distance;
  }
  return 0;
}

Status make_directory(const std::string& path) {
  if (::mkdir(path.c_str(), 0700) != 0) return fail_errno("cannot create " + path);
  return {};
}

class Runner {
 public:
  Runner(const Plan& plan, Team& team) : plan_(plan), team_(team) {}

  Result<Report> run() {
    WEFT_TRY(introduce());
    WEFT_TRY(make_roots());
    for (const Workload& workload : plan_.workloads) {
      // Directories take turns, so that a change in the machine's load touches them alike.
      for (int repeat = 1; repeat <= plan_.repeats; ++repeat) {
        for (size_t directory = 0; directory < roots_.size(); ++directory) {
          if (team_.leads() && !plan_.quiet) {
            cli::warn(fmt::format("{}, run {} of {}, in {}", workload.name, repeat, plan_.repeats,
                                  cli::printable(plan_.directories[directory])));
          }
          WEFT_TRY(run_once(workload, repeat, directory));
        }
      }
    }
    return std::move(report_);
  }

  // It tries again because, without rank 0, the others cannot wait for each other to stop.
  Status remove_roots() const {
    Status outcome;
    for (const std::string& root : roots_) {
      std::error_code error;
      for (int attempt = 0; attempt < 10; ++attempt) {
        fs::remove_all(root, error);
        if (!error) break;
        std::this_thread::sleep_for(100ms);
      }
      if (error) outcome = fail(error.value(), "cannot remove {}: {}", root, error.message());
    }
    return outcome;
  }

 private:
  Status introduce() {
    std::string names;
    for (const Workload& workload : plan_.workloads) {
      names += fmt::format("{}{}", names.empty() ? "" : ",", workload.name);
    }
    const std::string own = fmt::format("{} {} {} {} {} {}", WEFT_VERSION, names, plan_.scale,
                                        plan_.repeats, plan_.direct, plan_.directories.size());
    WEFT_ASSIGN(const std::string leaders, team_.broadcast(own));
    if (own != leaders) return fail(EINVAL, "its version or flags differ from those of rank 0");

    WEFT_ASSIGN(const std::vector<std::string> hosts, team_.gather(host_name()));
    const size_t distance = distance_to_other_node(hosts);
    std::set<std::string> nodes;
    std::string firsts;  // Marks the ranks that report their node's CPU time.
    for (const std::string& host : hosts) firsts += nodes.insert(host).second ? '1' : '0';
    WEFT_ASSIGN(const std::string shift, team_.broadcast(std::to_string(distance)));
    WEFT_ASSIGN(const int64_t agreed, parse_integer(shift, 0, team_.size()));
    other_ = (team_.rank() + std::max<int>(agreed, 1)) % team_.size();
    WEFT_ASSIGN(firsts, team_.broadcast(firsts));
    reports_node_ = std::ssize(firsts) == team_.size() && firsts[team_.rank()] == '1';
    record_settings(names, nodes.size(), distance > 0);
    return {};
  }

  void record_settings(const std::string& names, size_t nodes, bool crosses_nodes) {
    utsname system{};
    ::uname(&system);
    char started[32] = "";
    const std::time_t time = std::time(nullptr);
    std::strftime(started, sizeof started, "%FT%TZ", std::gmtime(&time));
    const char* reader = team_.size() > 1 ? "another rank, which may share the node" : "the writer";
    report_.facts = {
        {"version", WEFT_VERSION},
        {"started", started},
        {"host", system.nodename},
        {"kernel", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
        {"cpus", std::to_string(::sysconf(_SC_NPROCESSORS_ONLN))},
        {"memory", format_rounded_size(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE))},
        {"ranks", std::to_string(team_.size())},
        {"nodes", std::to_string(nodes)},
        {"workloads", names},
        {"scale", fmt::format("{}", plan_.scale)},
        {"repeats", std::to_string(plan_.repeats)},
        {"cold_cache", plan_.direct
                           ? "O_DIRECT for checkpoint, stream and random; else posix_fadvise"
                           : "posix_fadvise"},
        {"read_by", crosses_nodes ? "a rank on another node" : reader}};
  }

  Status make_roots() {
    for (const std::string& directory : plan_.directories) {
      std::string root = directory + "/weft-bench-XXXXXX";
      if (team_.leads()) {
        if (::mkdtemp(root.data()) == nullptr) return fail_errno("cannot write in " + directory);
        roots_.push_back(root);
        report_.directories.push_back({.path = directory, .mount = describe_mount(root)});
      }
      constexpr size_t unique = 6;
      WEFT_ASSIGN(const std::string suffix, team_.broadcast(root.substr(root.size() - unique)));
      if (team_.leads()) continue;
      if (suffix.size() != unique || suffix.contains('/')) return fail(EPROTO);
      root.replace(root.size() - unique, unique, suffix);
      if (::access(root.c_str(), W_OK) != 0) {
        return fail_errno("every rank must share each DIR, and this one cannot use " + root);
      }
      roots_.push_back(root);
    }
    return {};
  }

  Status run_once(const Workload& workload, int repeat, size_t directory) {
    // The name seeds the content, so that no repeat writes what another did.
    const std::string root = fmt::format("{}/{}-{}", roots_[directory], workload.name, repeat);
    const std::string own = fmt::format("{}/{}", root, team_.rank());
    if (team_.leads()) {
      WEFT_TRY(make_directory(root));
      WEFT_TRY(make_directory(root + "/shared"));
    }
    WEFT_TRY(team_.barrier());
    WEFT_TRY(make_directory(own));
    WEFT_TRY(workload.run({.team = team_,
                           .transfer = *transfer_,
                           .root = root,
                           .other = other_,
                           .scale = plan_.scale,
                           .direct = plan_.direct ? O_DIRECT : 0,
                           .measure = [&](const Phase& phase, const Work& work) {
                             return measure(phase, work, directory);
                           }}));
    WEFT_TRY(team_.barrier());  // Another rank may still be using our files.
    WEFT_TRY(empty(own));
    if (team_.leads()) WEFT_TRY(empty(root + "/shared"));
    WEFT_TRY(team_.barrier());
    return {};
  }

  Status empty(const std::string& path) {
    std::error_code error;
    for (fs::directory_iterator at(path, error); !error && at != fs::directory_iterator();) {
      if (fs::remove(at->path(), error); !error) at.increment(error);
      WEFT_TRY(team_.pulse());
    }
    if (error) return fail(error.value(), "cannot empty {}: {}", path, error.message());
    return {};
  }

  // Rank 0 times the phase, from before the first rank starts until the last has said it is done.
  // So no clocks need agree, and ranks that happen to run one after another gain nothing.
  Status measure(const Phase& phase, const Work& work, size_t directory) {
    Tally tally;
    WEFT_TRY(team_.barrier());  // What the slowest rank is still preparing is not this phase's CPU.
    const double node_before = reports_node_ ? node_cpu_seconds() : 0;
    WEFT_ASSIGN(const Instant start, team_.barrier());
    const double rank_before = process_cpu_seconds();
    WEFT_TRY(work(tally));
    tally.rank_cpu_seconds = process_cpu_seconds() - rank_before;
    WEFT_ASSIGN(const Instant end, team_.barrier());
    if (reports_node_) tally.node_cpu_seconds = node_cpu_seconds() - node_before;

    WEFT_ASSIGN(const std::vector<std::string> tallies,
                team_.gather(std::string(reinterpret_cast<const char*>(&tally), sizeof tally)));
    if (!team_.leads()) return {};
    Measurement& measurement = measurement_of(phase, directory);
    measurement.seconds.push_back(in_seconds(end - start));
    for (const std::string& bytes : tallies) {
      if (bytes.size() != sizeof tally) return fail(EPROTO, "a rank runs another build of weft");
      std::memcpy(&tally, bytes.data(), sizeof tally);
      measurement.total.merge(tally);
    }
    return {};
  }

  Measurement& measurement_of(const Phase& phase, size_t directory) {
    std::vector<Measurement>& all = report_.measurements;
    size_t first = 0;
    while (first < all.size() && all[first].phase.name != phase.name) ++first;
    if (first == all.size()) {
      for (size_t i = 0; i < roots_.size(); ++i) all.push_back({.phase = phase, .directory = i});
    }
    return all[first + directory];
  }

  const Plan& plan_;
  Team& team_;
  std::unique_ptr<Transfer> transfer_ = std::make_unique<Transfer>();
  std::vector<std::string> roots_;  // The run's own directory in each of the plan's.
  int other_ = 0;
  bool reports_node_ = false;
  Report report_;
};

}  // namespace

Result<Report> run_plan(const Plan& plan, Team& team) {
  Runner runner(plan, team);
  Result<Report> report = runner.run();
  team.disband(report ? Status{} : fail(report.error()));
  if (!team.leads() && !team.lost_leader()) return report;
  const Status removed = runner.remove_roots();
  if (!removed) cli::warn(removed.error().message());
  return report;
}

}  // namespace weft::bench
