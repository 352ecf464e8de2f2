#include "tools/sweep/local_trial.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <latch>
#include <memory>
#include <thread>

#include "tools/bench/data_file.h"
#include "tools/host/mount_table.h"
#include "tools/paths/control.h"
#include "tools/sim/workloads.h"
#include "tools/sweep/local_cluster.h"

namespace weft::sweep {
namespace {

using bench::DataFile;
using sim::call_bytes;
using sim::Trial;
using sim::Workload;

constexpr int create_flags = O_WRONLY | O_CREAT | O_EXCL;

std::string root_in(const std::string& mount) { return mount + "/trial"; }

Status make_directory(const std::string& path) {
  if (::mkdir(path.c_str(), 0777) != 0) return fail_errno("cannot create " + path);
  return {};
}

// What must exist before any client starts.
Status lay_out(const Trial& trial, const std::string& root) {
  WEFT_TRY(make_directory(root));
  WEFT_TRY(set_layout(root, sim::layout_of(trial)));
  if (trial.workload == Workload::shared_checkpoint) {
    WEFT_TRY(DataFile::open(root, "shared", create_flags));
  } else if (trial.workload == Workload::shared_create) {
    pb::DirectorySpec everywhere;
    everywhere.set_count(-1);
    WEFT_TRY(trial.spread ? make_spread_directory(root + "/shared", everywhere)
                          : make_directory(root + "/shared"));
  } else if (!sim::moves_data(trial.workload)) {
    for (uint32_t client = 0; client < trial.clients; ++client) {
      for (uint32_t directory = 0; directory < trial.directories; ++directory) {
        WEFT_TRY(make_directory(fmt::format("{}/{}.{}", root, client, directory)));
      }
    }
  }
  return {};
}

// One client's part of a workload.
class Client {
 public:
  Client(const Trial& trial, uint32_t number, const std::string& mount)
      : trial_(trial), number_(number), root_(root_in(mount)) {}

  Status run(Workload workload) {
    const uint32_t neighbour = (number_ + 1) % trial_.clients;
    switch (workload) {
      case Workload::checkpoint:
        return transfer(std::to_string(number_), create_flags, 0);
      case Workload::shared_checkpoint:
        return transfer("shared", O_WRONLY, number_ * trial_.bytes);
      case Workload::read:
        return transfer(std::to_string(neighbour), O_RDONLY, 0);
      case Workload::create:
      case Workload::shared_create:
        return create_files();
      case Workload::stat:
        return stat_files(neighbour);
    }
    std::unreachable();
  }

 private:
  Status transfer(const std::string& name, int flags, uint64_t start) {
    const bool reads = flags == O_RDONLY;
    WEFT_ASSIGN(const DataFile file, DataFile::open(root_, name, flags));
    for (uint64_t done = 0; done < trial_.bytes; done += call_bytes) {
      const uint64_t length = std::min(call_bytes, trial_.bytes - done);
      WEFT_TRY(reads ? file.read(start + done, length, *buffer_)
                     : file.write(start + done, length, *buffer_));
    }
    return reads ? Status() : file.sync();
  }

  [[nodiscard]] std::string name_of(uint32_t client, uint64_t file) const {
    if (trial_.workload == Workload::shared_create)
      return fmt::format("shared/{}.{}", client, file);
    return fmt::format("{0}.{1}/{0}.{2}", client, file % trial_.directories, file);
  }

  [[nodiscard]] Status create_files() const {
    for (uint64_t file = 0; file < trial_.files; ++file) {
      WEFT_TRY(DataFile::open(root_, name_of(number_, file), create_flags));
    }
    return {};
  }

  [[nodiscard]] Status stat_files(uint32_t client) const {
    for (uint64_t file = 0; file < trial_.files; ++file) {
      const std::string path = root_ + "/" + name_of(client, file);
      struct stat found{};
      if (::stat(path.c_str(), &found) != 0) return fail_errno("cannot stat " + path);
    }
    return {};
  }

  const Trial& trial_;
  uint32_t number_;
  std::string root_;
  std::unique_ptr<bench::Transfer> buffer_ = std::make_unique<bench::Transfer>();
};

// A thread for each mount. Gives the time from their common start until the last is done.
Result<Duration> run_together(const Trial& trial, Workload workload,
                              const std::vector<std::string>& mounts) {
  std::vector<Status> statuses(mounts.size());
  std::vector<Instant> ends(mounts.size());
  std::latch ready(std::ssize(mounts));
  std::latch go(1);
  std::vector<std::jthread> threads;
  threads.reserve(mounts.size());
  for (uint32_t number = 0; number < mounts.size(); ++number) {
    threads.emplace_back([&, number] {
      Client client(trial, number, mounts[number]);
      ready.count_down();
      go.wait();
      statuses[number] = client.run(workload);
      ends[number] = bench::now();
    });
  }
  ready.wait();
  const Instant start = bench::now();
  go.count_down();
  threads.clear();
  for (const Status& status : statuses) WEFT_TRY(status);
  return std::ranges::max(ends) - start;
}

// Through mounts of their own, so that the readers have nothing cached.
Status write_first(const Trial& trial, Workload workload, const std::string& dir) {
  WEFT_ASSIGN(const auto mounts, add_mounts(dir, "writer", trial.clients));
  WEFT_TRY(run_together(trial, workload, mounts));
  for (const std::string& mount : mounts) WEFT_TRY(unmount(mount));
  return {};
}

}  // namespace

Result<sim::Outcome> run_locally(const Trial& trial, const std::string& dir) {
  WEFT_ASSIGN(const std::string first, start_cluster(dir, trial));
  WEFT_TRY(lay_out(trial, root_in(first)));
  WEFT_TRY(unmount(first));  // Its leases would have to be recalled within the time.
  if (trial.workload == Workload::read) WEFT_TRY(write_first(trial, Workload::checkpoint, dir));
  if (trial.workload == Workload::stat) WEFT_TRY(write_first(trial, Workload::create, dir));

  WEFT_ASSIGN(const auto mounts, add_mounts(dir, "client", trial.clients));
  WEFT_ASSIGN(const Duration taken, run_together(trial, trial.workload, mounts));
  return sim::outcome_of(trial, taken);
}

}  // namespace weft::sweep
