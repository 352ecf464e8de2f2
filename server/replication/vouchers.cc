#include "server/replication/vouchers.h"

#include "server/replication/replica_methods.h"

namespace weft {
namespace {

constexpr Duration retry_interval = 100ms;

Task<Result<pb::Vouch>> vouch(const ClusterView* cluster, Caller /*caller*/,
                              pb::Vouch /*request*/) {
  pb::Vouch reply;
  reply.set_map_version(cluster->map().version());
  co_return reply;
}

}  // namespace

Vouchers::Vouchers(ClusterView& cluster, Duration patience, WaitQueue& changed)
    : cluster_(cluster), patience_(patience), changed_(changed) {
  cluster.endpoint().serve(method::vouch, std::bind_front(vouch, &cluster));
}

Vouchers::Word Vouchers::word_of(NodeId node, Instant since) {
  Peer& peer = peers_[node];
  if (!peer.asking && peer.until < now() + (vouch_life / 2)) spawn(ask(node));
  if (peer.until > since) return Word::given;
  return peer.unanswered_at > since ? Word::unanswered : Word::awaited;
}

Task<> Vouchers::ask(NodeId node) {
  Peer& peer = peers_.at(node);
  peer.asking = true;
  const Instant asked = now();
  const auto reply =
      co_await cluster_.endpoint().call(method::vouch, node, {}, {.timeout = patience_});
  if (reply) std::ignore = co_await cluster_.catch_up(reply->map_version(), patience_);

  // One that has no map yet has restarted, and does not know what it knew before.
  if (reply && reply->map_version() > 0 && reply->map_version() <= cluster_.map().version()) {
    peer.until = asked + vouch_life;
  } else {
    co_await sleep_for(retry_interval);
    if (!reply) peer.unanswered_at = now();
  }
  peer.asking = false;
  changed_.wake_all();
}

}  // namespace weft
