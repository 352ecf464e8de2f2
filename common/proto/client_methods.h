#pragma once

#include "common/proto/clients.pb.h"
#include "common/proto/meta.pb.h"
#include "common/rpc/method.h"

namespace weft::method {

// From an administrator to a shard. An eviction is answered once all that the session had is free.
inline constexpr Method<pb::ListClientsRequest, pb::ClientList> list_clients{{175, "list_clients"}};
inline constexpr Method<pb::EndSessionRequest, pb::Empty> evict{
    {176, "evict", Repeat::rerun, Lane::waiting}};

// From a shard to the client, which would otherwise trust its caches until its next heartbeat.
inline constexpr Method<pb::EndSessionRequest, pb::Empty> note_eviction{
    {177, "note_eviction", Repeat::rerun, Lane::control}};

}  // namespace weft::method
