#pragma once

#include <map>
#include <optional>

#include "common/cluster/ids.h"
#include "common/proto/clients.pb.h"
#include "common/proto/cluster.pb.h"
#include "common/proto/figures.pb.h"
#include "common/runtime/clock.h"

namespace weft::top {

// Who is in the cluster, each with the counts that it has given since the snapshot before, if any.
struct Snapshot {
  struct Service {
    bool down = false;  // By the cluster map.
    std::optional<pb::Figures> figures;
  };
  struct Client {
    pb::ClientList::Client about;
    bool answered = false;  // A program that uses libweft answers, but has no figures.
    std::optional<pb::Figures> figures;
  };
  struct Ledger {
    Instant taken_at;
    pb::JobUseReply use;
  };

  std::map<NodeId, Service> services;
  std::map<ShardId, NodeId> primaries;
  std::map<SessionId, Client> clients;
  std::map<NodeId, std::optional<Ledger>> ledgers;  // By storage reactor.
};

}  // namespace weft::top
