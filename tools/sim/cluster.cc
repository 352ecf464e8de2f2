#include "tools/sim/cluster.h"

#include "tools/sim/services.h"

namespace weft::sim {
namespace {

// By then every server has joined, and has heard of the others.
constexpr Duration joining_time = 3s;

// Mounts come up one after another, so their heartbeats do not come all at once.
constexpr Duration mounting_time = 1s;

constexpr Duration longest_job = 24h;

Task<Status> mount(Node* node, uint32_t /*number*/) {
  co_await sleep_for(Duration(random_u64() % mounting_time.count()));
  co_return co_await node->start();
}

}  // namespace

ModelCluster::ModelCluster(const Trial& trial, const Model& model)
    : trial_(trial),
      model_(model),
      settings_{.copies = trial.copies},
      timeline_(trial.seed),
      network_(timeline_, model.link_latency, model.cores) {}

MemoryStore& ModelCluster::add_store(Duration sync_time) {
  MemoryStore& store = stores_.emplace_back();
  store.set_sync_time(sync_time);
  return store;
}

void ModelCluster::start_servers() {
  const Host::Speeds shard_speeds{
      .link = model_.server_link, .wake = model_.shard_wake, .message = model_.shard_message};
  Host& coordinator = network_.add_host(Address(coordinator_address), shard_speeds);
  coordinator.cpu.post(0ns, [this, &coordinator] {
    run_coordinator(coordinator.process, settings_, add_store(model_.drive_sync), trial_.servers);
  });

  for (uint32_t id = 0; id < trial_.servers; ++id) {
    const double slowness = id == 0 ? model_.slow_server : 1;
    Host& host = network_.add_host(fmt::format("storage{}", id), {.link = model_.server_link,
                                                                  .wake = model_.server_wake,
                                                                  .message = model_.server_message,
                                                                  .mib = model_.server_mib,
                                                                  .slowness = slowness});
    Drive& drive = drives_.emplace_back(model_, slowness);
    host.cpu.post(0ns, [this, &host, id, &drive] {
      run_storage(host.process, settings_, id, drive, add_store(drive.sync_time()));
    });
  }

  for (uint32_t id = 0; id < trial_.shards * trial_.copies; ++id) {
    Host& host =
        *shards_.emplace_back(&network_.add_host(fmt::format("shard{}", id), shard_speeds));
    MemoryStore& store = add_store(model_.drive_sync);
    store.before_write([this, &host](const Batch& /*batch*/) {
      host.cpu.charge(model_.shard_change);
      return Status();
    });
    host.cpu.post(0ns, [this, &host, id, &store] {
      run_shard(host.process, settings_, id, ShardId{id % trial_.shards}, store);
    });
  }
}

Status ModelCluster::start() {
  start_servers();
  run_for(joining_time);

  const Host::Speeds speeds{.link = model_.client_link,
                            .wake = model_.client_wake,
                            .message = model_.client_message,
                            .mib = model_.client_mib};
  const Key key = Key().client_key({.name = "client", .serial = 1});
  const ClusterView* view = nullptr;
  for (uint32_t id = 0; id < trial_.clients; ++id) {
    Host& host = *clients_.emplace_back(&network_.add_host(fmt::format("client{}", id), speeds));
    ClusterView& own = make_view(host.process, settings_, node_id(Role::client, id), key);
    nodes_.emplace_back(make_client(host.process, settings_, own), host.cpu, model_.client_call);
    view = &own;
  }
  WEFT_TRY(run(trial_.clients, mount));
  if (view->map().shard_count() == trial_.shards &&
      view->map().targets().size() == trial_.servers) {
    return {};
  }
  return fail(ETIMEDOUT, "the model is too slow for the servers to join within {:g} s",
              in_seconds(joining_time));
}

void ModelCluster::run_for(Duration duration) {
  const Instant end = timeline_.now() + duration;
  while (timeline_.next_event().value_or(end) < end) timeline_.run_next_event();
  timeline_.advance_to(end);
}

Task<> ModelCluster::do_job(uint32_t number) {
  const Status done = co_await job_(&nodes_[number], number);
  if (!done && status_) {
    status_ = fail(done.error().code, "simulated client {}: {}", number, done.error().message());
  }
  --working_;
}

Result<Duration> ModelCluster::run(uint32_t clients, Job job) {
  job_ = std::move(job);
  working_ = clients;
  for (uint32_t number = 0; number < clients; ++number) {
    clients_[number]->cpu.post(0ns, [this, number] { spawn(do_job(number)); });
  }
  const Instant began = timeline_.now();
  while (working_ > 0 && status_) {
    if (timeline_.next_event().value_or(Instant::max()) > began + longest_job) {
      return fail(ETIME, "the trial did not end in a simulated day");
    }
    timeline_.run_next_event();
  }
  WEFT_TRY(status_);
  return timeline_.now() - began;
}

void ModelCluster::limit_shards(uint32_t percent) {
  for (Host* host : shards_) host->cpu.limit_to(percent);
}

}  // namespace weft::sim
