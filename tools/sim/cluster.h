#pragma once

#include <deque>

#include "tools/sim/core/memory_store.h"
#include "tools/sim/drive.h"
#include "tools/sim/network.h"
#include "tools/sim/node.h"

namespace weft::sim {

// The real coordinator, shards, storage servers and clients, with stock settings, on the model.
class ModelCluster : Pinned {
 public:
  using Job = std::function<Task<Status>(Node* node, uint32_t number)>;

  ModelCluster(const Trial& trial, const Model& model);

  // Returns once every client has met every shard.
  Status start();

  // The first `clients` do the job side by side. Gives the time that the last took, or the first
  // failure, after which the cluster is of no more use.
  Result<Duration> run(uint32_t clients, Job job);

  void limit_shards(uint32_t percent);

 private:
  void start_servers();
  MemoryStore& add_store(Duration sync_time);
  void run_for(Duration duration);
  Task<> do_job(uint32_t number);

  const Trial& trial_;
  const Model& model_;
  Settings settings_;
  Timeline timeline_;
  std::deque<MemoryStore> stores_;
  std::deque<Drive> drives_;
  std::vector<Host*> shards_;
  std::vector<Host*> clients_;
  std::deque<Node> nodes_;
  Job job_;
  uint32_t working_ = 0;
  Status status_;
  Network network_;  // Last, so that the processes end before what they use.
};

}  // namespace weft::sim
