#pragma once

#include "common/proto/base.pb.h"
#include "common/proto/figures.pb.h"
#include "common/rpc/method.h"

namespace weft {

inline constexpr int max_clients_per_request = 64;

namespace method {

// To the first reactor of a service, or from a shard to a mount.
inline constexpr Method<pb::Empty, pb::Figures> figures{{250, "figures"}};

// From an administrator to a shard, since a client takes calls only from servers that it has
// called.
inline constexpr Method<pb::ClientFiguresRequest, pb::ClientFigures> client_figures{
    {251, "client_figures", Repeat::rerun, Lane::waiting}};

}  // namespace method
}  // namespace weft
