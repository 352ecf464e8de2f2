#pragma once

#include <array>

#include "client/core/client.h"
#include "tests/fakes/fake_disk.h"
#include "tests/fakes/simulation.h"
#include "tools/sim/core/memory_store.h"

namespace weft::fuzz {

// A small cluster of the real code on the fakes, with a client and a few files. It comes out the
// same every time, down to its sessions and channels.
class World : Pinned {
 public:
  using Step = Task<Status> (*)(client::Client*);

  // A coordinator, two storage servers, and a metadata server for each copy of two shards.
  explicit World(uint32_t copies);

  // Each uses the files in its own way, and succeeds in a world that nothing else has touched.
  static std::vector<Step> steps();
  Status run(Step step);

  // The stores stay.
  void crash();
  // With a new client. Servers that cannot start stay down.
  Status start();

  [[nodiscard]] Simulation& simulation() { return simulation_; }
  [[nodiscard]] uint32_t server_count() const { return first_meta + (shards * copies_); }
  [[nodiscard]] static std::string address_of(uint32_t server);
  [[nodiscard]] MemoryStore& store(uint32_t server) { return stores_.at(server); }

 private:
  static constexpr uint32_t first_storage = 1;
  static constexpr uint32_t first_meta = 3;
  static constexpr uint32_t shards = 2;

  Status start_server(uint32_t server);
  ClusterView& view_for(Process& process, NodeId id) const;

  uint32_t copies_;
  Settings settings_;
  std::array<MemoryStore, first_meta + (shards * max_copies)> stores_;
  std::array<FakeDisk, first_meta - first_storage> disks_;
  Simulation simulation_{1};
  std::vector<Process*> processes_;  // The client's is the last.
  client::Client* client_ = nullptr;
  uint64_t lives_ = 0;
};

}  // namespace weft::fuzz
