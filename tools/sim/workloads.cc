#include "tools/sim/workloads.h"

namespace weft::sim {
namespace {

using client::FileRef;

// One client's part in a workload.
using Part = Task<Status> (*)(const Trial* trial, Node* node, uint32_t client);

constexpr const char* top_name = "trial";
constexpr const char* shared_name = "shared";

std::string name_of(uint32_t client, uint64_t number) {
  return fmt::format("{}.{}", client, number);
}

Task<Result<InodeId>> find_top(Node* node) { return node->lookup(root_inode, top_name); }

Task<Result<std::vector<InodeId>>> find_directories(const Trial* trial, Node* node,
                                                    uint32_t owner) {
  WEFT_CO_ASSIGN(const InodeId top, co_await find_top(node));
  std::vector<InodeId> directories;
  if (trial->workload == Workload::shared_create) {
    WEFT_CO_ASSIGN(directories.emplace_back(), co_await node->lookup(top, shared_name));
    co_return directories;
  }
  while (directories.size() < std::min<uint64_t>(trial->directories, trial->files)) {
    WEFT_CO_ASSIGN(const InodeId found,
                   co_await node->lookup(top, name_of(owner, directories.size())));
    directories.push_back(found);
  }
  co_return directories;
}

Task<Status> create_empty(Node* node, InodeId directory, std::string name) {
  WEFT_CO_ASSIGN(FileRef file, co_await node->create(directory, std::move(name)));
  co_return co_await node->close(std::move(file));
}

Task<Status> make_tree(const Trial* trial, Node* node, uint32_t /*client*/) {
  WEFT_CO_ASSIGN(const InodeId top, co_await node->mkdir(root_inode, top_name));
  WEFT_CO_TRY(co_await node->set_layout(top, layout_of(*trial)));
  if (trial->workload == Workload::shared_checkpoint) {
    WEFT_CO_TRY(co_await create_empty(node, top, shared_name));
  } else if (trial->workload == Workload::shared_create) {
    WEFT_CO_TRY(co_await node->mkdir(top, shared_name, trial->spread));
  } else if (!moves_data(trial->workload)) {
    for (uint32_t owner = 0; owner < trial->clients; ++owner) {
      for (uint32_t number = 0; number < trial->directories; ++number) {
        WEFT_CO_TRY(co_await node->mkdir(top, name_of(owner, number)));
      }
    }
  }
  co_return {};
}

Task<Status> write_checkpoint(const Trial* trial, Node* node, uint32_t client) {
  const bool shared = trial->workload == Workload::shared_checkpoint;
  WEFT_CO_ASSIGN(const InodeId top, co_await find_top(node));
  auto opening =
      shared ? node->open(top, shared_name, true) : node->create(top, std::to_string(client));
  WEFT_CO_ASSIGN(FileRef file, co_await std::move(opening));
  WEFT_CO_TRY(co_await node->write_zeros(file, shared ? client * trial->bytes : 0, trial->bytes));
  WEFT_CO_TRY(co_await node->sync(file));
  co_return co_await node->close(std::move(file));
}

Task<Status> read_checkpoint(const Trial* trial, Node* node, uint32_t client) {
  node->drop_caches();
  WEFT_CO_ASSIGN(const InodeId top, co_await find_top(node));
  WEFT_CO_ASSIGN(FileRef file,
                 co_await node->open(top, std::to_string((client + 1) % trial->clients), false));
  WEFT_CO_TRY(co_await node->read(file, trial->bytes));
  co_return co_await node->close(std::move(file));
}

Task<Status> create_files(const Trial* trial, Node* node, uint32_t client) {
  WEFT_CO_ASSIGN(const auto directories, co_await find_directories(trial, node, client));
  for (uint64_t number = 0; number < trial->files; ++number) {
    WEFT_CO_TRY(co_await create_empty(node, directories[number % directories.size()],
                                      name_of(client, number)));
  }
  co_return {};
}

Task<Status> stat_files(const Trial* trial, Node* node, uint32_t client) {
  node->drop_caches();
  const uint32_t owner = (client + 1) % trial->clients;
  WEFT_CO_ASSIGN(const auto directories, co_await find_directories(trial, node, owner));
  for (uint64_t number = 0; number < trial->files; ++number) {
    WEFT_CO_TRY(
        co_await node->lookup(directories[number % directories.size()], name_of(owner, number)));
  }
  co_return {};
}

Result<Duration> on_all(ModelCluster& cluster, const Trial& trial, Part part) {
  return cluster.run(trial.clients, std::bind_front(part, &trial));
}

}  // namespace

pb::LayoutSpec layout_of(const Trial& trial) {
  pb::LayoutSpec layout;
  if (trial.stripe_size != 0 || trial.stripe_count != 0) {
    pb::LayoutSpec::Extent& extent = *layout.add_extents();
    extent.set_stripe_size(trial.stripe_size);
    extent.set_stripe_count(trial.stripe_count);
  }
  pb::Placement& placement = *layout.mutable_placement();
  placement.set_data(trial.data_policy);
  placement.set_directories(trial.directory_policy);
  placement.set_split_entries(trial.split_entries);
  placement.set_seed(trial.seed);
  return layout;
}

Status prepare(ModelCluster& cluster, const Trial& trial) {
  WEFT_TRY(cluster.run(1, std::bind_front(make_tree, &trial)));
  if (trial.workload == Workload::read) WEFT_TRY(on_all(cluster, trial, write_checkpoint));
  if (trial.workload == Workload::stat) WEFT_TRY(on_all(cluster, trial, create_files));
  return {};
}

Result<Duration> perform(ModelCluster& cluster, const Trial& trial) {
  if (trial.workload == Workload::read) return on_all(cluster, trial, read_checkpoint);
  if (trial.workload == Workload::stat) return on_all(cluster, trial, stat_files);
  return on_all(cluster, trial, moves_data(trial.workload) ? write_checkpoint : create_files);
}

}  // namespace weft::sim
