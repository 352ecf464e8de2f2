#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "common/runtime/clock.h"
#include "common/runtime/result.h"
#include "common/runtime/units.h"

// One workload on one fresh cluster, and the model that the simulator runs it on.
namespace weft::sim {

// Each client is one thread on a mount of its own, and client C is numbered from 0. Untimed, the
// directory `trial` is first made and given the trial's layout and policies. Once all clients are
// ready they start together, and the time ends when the last is done.
enum class Workload : uint8_t {
  // C creates trial/C, writes `bytes` to it, syncs it and closes it.
  checkpoint,
  // Untimed, the empty file trial/shared is made. C opens it, writes `bytes` from the offset
  // C * bytes, syncs it and closes it.
  shared_checkpoint,
  // Untimed, `checkpoint`. With nothing cached, C opens the file of (C + 1) % clients and reads it.
  read,
  // Untimed, the directories trial/C.D are made for each D below `directories`, by one client, in
  // order of C and then D. C creates and closes the empty files trial/C.D/C.N, for each N below
  // `files`, with D = N % directories.
  create,
  // Untimed, the directory trial/shared is made. C creates and closes trial/shared/C.N.
  shared_create,
  // Untimed, `create`. With nothing cached, C stats the files of (C + 1) % clients, in order of N.
  stat,
};

inline constexpr std::array<std::pair<std::string_view, Workload>, 6> workload_names{{
    {"checkpoint", Workload::checkpoint},
    {"shared-checkpoint", Workload::shared_checkpoint},
    {"read", Workload::read},
    {"create", Workload::create},
    {"shared-create", Workload::shared_create},
    {"stat", Workload::stat},
}};

constexpr bool moves_data(Workload workload) { return workload <= Workload::read; }

inline constexpr uint64_t call_bytes = mib;  // Data moves in calls of this size.

inline constexpr uint64_t most_clients = 16384;
inline constexpr uint64_t most_servers = 1024;
inline constexpr uint64_t most_shards = 256;

struct Trial {
  Workload workload = Workload::checkpoint;

  uint32_t clients = 4;
  uint32_t servers = 4;  // With one target each.
  uint32_t shards = 2;
  uint32_t copies = 1;

  // As `weft setstripe -S -c`. With both 0, files have the stock layout.
  uint64_t stripe_size = 0;
  int32_t stripe_count = 0;  // -1 is every target.

  // As `weft placement --data --directories --split --seed`. Empty and 0 are the defaults.
  std::string data_policy;
  std::string directory_policy;
  uint32_t split_entries = 0;  // As pb::Placement has it.
  uint64_t seed = 1;           // It also seeds the simulator.

  // As `weft mkdir -c -1`: the directory of `shared_create` is split over all shards from birth.
  bool spread = false;

  // For each client.
  uint64_t bytes = 64 * mib;
  uint64_t files = 1000;
  uint32_t directories = 1;
};

// A model's limits keep the arithmetic of times from overflowing.
inline constexpr uint64_t least_rate = 1000;
inline constexpr Duration longest_time = 10s;
inline constexpr double most_slowness = 1000;

// Every process has a host to itself, with one core, and a link to a switch that is never the
// limit. Rates are in bytes a second, and 0 is no limit. The defaults are round figures.
struct Model {
  // Each way. Shards and the coordinator have a server's link.
  uint64_t client_link = 12'500'000'000;
  uint64_t server_link = 12'500'000'000;
  Duration link_latency = 25us;  // One way, from host to host.

  // A target's drive. Reads and writes share its time. A shard's log has the same sync time.
  uint64_t drive_read = 3'000'000'000;
  uint64_t drive_write = 2'000'000'000;
  Duration drive_latency = 80us;
  Duration drive_sync = 500us;

  // A process's CPU time: for each time that it is woken from sleep, for each request or reply
  // that it receives, and for each MiB of file data that it sends or receives.
  Duration client_wake = 20us;
  Duration client_message = 30us;
  Duration client_mib = 700us;
  Duration client_call = 40us;  // For each of the kernel's requests, with the kernel's own time.
  Duration server_wake = 20us;
  Duration server_message = 20us;
  Duration server_mib = 500us;
  Duration shard_wake = 20us;  // The coordinator has a shard's times.
  Duration shard_message = 35us;
  Duration shard_change = 60us;  // More, for each batch that it writes to its store.

  // Unless 0, all processes take turns on this many cores, as those of a local cluster do.
  uint32_t cores = 0;

  // During the timed part, each shard may run for this much of every 100 ms, as in a cgroup.
  uint32_t shard_percent = 100;

  // Storage server 0 has a link, a drive and a core that take this many times as long.
  double slow_server = 1;
};

// Of the timed part, summed over the clients.
struct Outcome {
  double seconds = 0;
  uint64_t bytes = 0;       // 0 for the metadata workloads.
  uint64_t operations = 0;  // Files created or statted, or else calls that move data.
};

Outcome outcome_of(const Trial& trial, Duration time);

// Runs the real clients and servers on the calling thread, in simulated time. The same arguments
// give the same outcome. A trial or a model that makes no sense fails with EINVAL, and says why.
// It turns the log off, since the simulated processes would write to it.
Result<Outcome> simulate(const Trial& trial, const Model& model);

}  // namespace weft::sim
