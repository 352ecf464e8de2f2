#include "tools/top/watcher.h"

#include <algorithm>

#include "common/proto/cluster_methods.h"
#include "common/proto/figures_methods.h"
#include "tools/top/rates.h"

namespace weft::top {
namespace {

constexpr Duration map_timeout = 5s;
constexpr Duration call_timeout = 2s;

// The first round gets all of it, since it opens the connections.
constexpr Duration longest_patience = 1s;

// How long a frame waits for the nodes that answered the one before.
Duration patience_for(Duration interval) { return std::min(interval / 2, longest_patience); }

}  // namespace

Watcher::Watcher(ClusterView& cluster, size_t coordinators, Duration interval)
    : cluster_(cluster),
      coordinators_(coordinators),
      interval_(interval),
      clients_(cluster, progress_) {}

Task<Status> Watcher::start() {
  WEFT_CO_TRY(co_await cluster_.refresh(map_timeout));
  earlier_ = co_await take_snapshot(longest_patience);
  due_ = now();
  co_return {};
}

Task<Frame> Watcher::next() {
  // After a pause, such as Ctrl-Z, the frames that were missed are not made up.
  due_ = std::max(due_ + interval_, now() + (interval_ / 2));
  co_await sleep_until(due_);
  cluster_.refresh_soon();
  Snapshot latest = co_await take_snapshot(patience_for(interval_));
  Frame frame = frame_between(earlier_, latest);
  frame.cluster = cluster_.endpoint().self().cluster;
  frame.unix_seconds = in_seconds(wall_time().time_since_epoch());
  earlier_ = carried_over(earlier_, std::move(latest));
  co_return frame;
}

Task<Snapshot> Watcher::take_snapshot(Duration patience) {
  Snapshot snapshot = members();
  clients_.start_round(patience);
  for (const auto& [node, service] : snapshot.services) spawn(ask_service(node));
  for (const auto& [reactor, ledger] : snapshot.ledgers) spawn(ask_ledger(reactor));
  for (const Instant deadline = now() + patience; awaits_any() && now() < deadline;) {
    co_await progress_.wait_until(deadline);
  }

  Snapshot heard = std::exchange(heard_, {});
  for (auto& [node, service] : snapshot.services) {
    service.figures = std::move(heard.services[node].figures);
    service_questions_[node].awaited = service.figures.has_value();
  }
  for (auto& [reactor, ledger] : snapshot.ledgers) {
    ledger = std::move(heard.ledgers[reactor]);
    ledger_questions_[reactor].awaited = ledger.has_value();
  }
  snapshot.clients = clients_.take();
  co_return snapshot;
}

Snapshot Watcher::members() const {
  const ClusterMap& map = cluster_.map();
  Snapshot snapshot;
  for (size_t id = 0; id < coordinators_; ++id) {
    snapshot.services.try_emplace(node_id(Role::coordinator, id));
  }
  for (const auto& [id, target] : map.targets()) {
    if (target.duty == pb::ClusterMap::RETIRED) continue;
    const auto server = snapshot.services.try_emplace(target.node, Snapshot::Service{.down = true});
    server.first->second.down &= target.down;
    snapshot.ledgers.try_emplace(target.reactor);
  }
  for (uint32_t id = 0; id < map.shard_count(); ++id) {
    const pb::Copies& copies = *map.copies_of(ShardId{id});
    snapshot.primaries[ShardId{id}] = node_id(Role::meta, copies.members(0));
    for (const auto* holders : {&copies.members(), &copies.homes()}) {
      for (const uint32_t holder : *holders) {
        const NodeId node = node_id(Role::meta, holder);
        const pb::ClusterMap::Server* server = map.server(node);
        snapshot.services[node].down = server == nullptr || server->down();
      }
    }
  }
  return snapshot;
}

bool Watcher::awaits_any() const {
  const auto is_awaited = [](const auto& item) { return item.second.open && item.second.awaited; };
  return clients_.busy() || std::ranges::any_of(service_questions_, is_awaited) ||
         std::ranges::any_of(ledger_questions_, is_awaited);
}

Task<> Watcher::ask_service(NodeId node) {
  Question& question = service_questions_[node];
  if (std::exchange(question.open, true)) co_return;
  auto figures =
      co_await cluster_.endpoint().call(method::figures, node, {}, {.timeout = call_timeout});
  question.open = false;
  progress_.wake_all();
  if (!figures) co_return;
  if (role_of(node) == Role::meta && figures->leading()) {
    if (const auto* server = cluster_.map().server(node)) {
      clients_.ask_through(ShardId{server->shard()}, figures->sessions());
    }
  }
  heard_.services[node].figures = *std::move(figures);
}

Task<> Watcher::ask_ledger(NodeId reactor) {
  Question& question = ledger_questions_[reactor];
  if (std::exchange(question.open, true)) co_return;
  auto use =
      co_await cluster_.endpoint().call(method::job_use, reactor, {}, {.timeout = call_timeout});
  question.open = false;
  progress_.wake_all();
  if (use) heard_.ledgers[reactor] = Snapshot::Ledger{.taken_at = now(), .use = *std::move(use)};
}

}  // namespace weft::top
