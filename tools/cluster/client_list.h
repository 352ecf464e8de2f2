#pragma once

#include <map>
#include <vector>

#include "common/cluster/cluster_view.h"
#include "common/proto/clients.pb.h"
#include "tools/cli/json.h"

// A cluster's clients, from what each shard knows of them.
namespace weft {

using ListedClient = pb::ClientList::Client;

struct ClientList {
  std::vector<ListedClient> clients;  // In order of host, mount point and pid.
  std::map<ShardId, Error> unanswered;
};

Task<Result<ClientList>> list_clients(ClusterView* cluster);

// Ends the sessions on every shard, and returns once all that they had is free.
Task<Status> evict_clients(ClusterView* cluster, std::vector<ListedClient> clients);

std::string session_text(const ListedClient& client);
Duration age_of(const ListedClient& client);
cli::Json::Object client_json(const ListedClient& client);

}  // namespace weft
