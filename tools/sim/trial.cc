#include "tools/sim/trial.h"

#include "common/runtime/log.h"
#include "meta/placement/policies.h"
#include "tools/sim/workloads.h"

namespace weft::sim {
namespace {

// All records are kept in memory. Past these, no ordinary machine has enough.
constexpr uint64_t most_bytes = 8 * 1024 * gib;
constexpr uint64_t most_names = uint64_t{1} << 25;

Status check_range(std::string_view what, uint64_t value, uint64_t most) {
  if (value >= 1 && value <= most) return {};
  return fail(EINVAL, "the simulator takes 1 to {} {}, and not {}", most, what, value);
}

Status check(const Trial& trial) {
  WEFT_TRY(check_range("clients", trial.clients, most_clients));
  WEFT_TRY(check_range("servers", trial.servers, most_servers));
  WEFT_TRY(check_range("shards", trial.shards, most_shards));
  WEFT_TRY(
      check_range("copies on these servers", trial.copies, std::min(max_copies, trial.servers)));
  if (moves_data(trial.workload)) {
    WEFT_TRY(
        check_range("bytes for each of these clients", trial.bytes, most_bytes / trial.clients));
  } else {
    const uint64_t most = most_names / trial.clients;
    WEFT_TRY(check_range("files for each of these clients", trial.files, most));
    WEFT_TRY(check_range("directories for each of these clients", trial.directories, most));
  }
  const pb::LayoutSpec layout = layout_of(trial);
  WEFT_TRY(check_spec(layout));
  return meta::check_placement(layout.placement());
}

Status check(const Model& model) {
  for (const uint64_t rate :
       {model.client_link, model.server_link, model.drive_read, model.drive_write}) {
    if (rate == 0 || rate >= least_rate) continue;
    return fail(EINVAL, "a link or a drive moves at least {} bytes a second, and not {}",
                least_rate, rate);
  }
  for (const Duration time :
       {model.link_latency, model.drive_latency, model.drive_sync, model.client_wake,
        model.client_message, model.client_mib, model.client_call, model.server_wake,
        model.server_message, model.server_mib, model.shard_wake, model.shard_message,
        model.shard_change}) {
    if (time >= 0s && time <= longest_time) continue;
    return fail(EINVAL, "the model's times are from 0 to {:g} s, and not {:g} s",
                in_seconds(longest_time), in_seconds(time));
  }
  if (!(model.slow_server >= 1 && model.slow_server <= most_slowness)) {
    return fail(EINVAL, "the slow server takes 1 to {:g} times as long, and not {:g}",
                most_slowness, model.slow_server);
  }
  return check_range("percent of a core for each shard", model.shard_percent, 100);
}

}  // namespace

Outcome outcome_of(const Trial& trial, Duration time) {
  const bool data = moves_data(trial.workload);
  const uint64_t calls = data ? round_up(trial.bytes, call_bytes) / call_bytes : trial.files;
  return {.seconds = in_seconds(time),
          .bytes = data ? trial.clients * trial.bytes : 0,
          .operations = trial.clients * calls};
}

Result<Outcome> simulate(const Trial& trial, const Model& model) {
  WEFT_TRY(check(trial));
  WEFT_TRY(check(model));
  log::set_level(log::Level::off);

  ModelCluster cluster(trial, model);
  WEFT_TRY(cluster.start());
  WEFT_TRY(prepare(cluster, trial));
  if (model.shard_percent < 100) cluster.limit_shards(model.shard_percent);
  WEFT_ASSIGN(const Duration time, perform(cluster, trial));
  return outcome_of(trial, time);
}

}  // namespace weft::sim
