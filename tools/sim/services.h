#pragma once

#include "client/core/client.h"
#include "common/disk/disk.h"
#include "common/kv/kv_store.h"
#include "tools/sim/core/process.h"

// Puts the real code into simulated processes, which own it. Stores and disks must outlive them.
namespace weft::sim {

inline constexpr std::string_view coordinator_address = "coordinator";

ClusterView& make_view(Process& process, const Settings& settings, NodeId id, const Key& key = {});

// It has no kernel in front of it, and is yet to be started.
client::Client& make_client(Process& process, const Settings& settings, ClusterView& view);

// A process ends when its server does.
void run_coordinator(Process& process, const Settings& settings, KvStore& store, size_t targets);
void run_storage(Process& process, const Settings& settings, uint32_t id, Disk& disk,
                 KvStore& index);
void run_shard(Process& process, const Settings& settings, uint32_t id, ShardId shard,
               KvStore& store);

}  // namespace weft::sim
