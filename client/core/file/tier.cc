#include "client/core/file/tier.h"

#include "client/core/client.h"
#include "common/cluster/movers.h"
#include "common/layout/content.h"
#include "common/proto/tier_methods.h"
#include "common/runtime/printable.h"

namespace weft::client {
namespace {

// A mover answers within a second, whether or not its work has ended.
constexpr Duration mover_patience = 5s;
constexpr Duration retry_pause = 50ms;

}  // namespace

Failure never_resident(InodeId inode) {
  return fail(EIO, "inode {} is released again as soon as it is fetched", raw(inode));
}

Task<Status> await_move(ClusterView* cluster, pb::MoveRequest request) {
  Endpoint& endpoint = cluster->endpoint();
  const InodeId inode{request.inode()};
  WEFT_CO_ASSIGN(NodeId mover, mover_for(cluster->map(), inode));
  Instant heard_at = now();
  for (size_t silent = 0;;) {
    const auto reply =
        co_await endpoint.call(method::move_file, mover, request, {.timeout = mover_patience});
    if (reply && reply->job() != 0) {
      heard_at = now();
      request.set_job(reply->job());
      continue;
    }
    if (reply && reply->error() == 0) co_return {};
    if (reply) co_return fail(Error{static_cast<int>(reply->error()), reply->cause()});

    const bool gone = reply.failed_with(ETIMEDOUT) || reply.failed_with(EREMCHG);
    if (!gone || now() - heard_at >= std::max(endpoint.timeout(), 2 * mover_patience)) {
      co_return fail(reply.error());
    }
    cluster->refresh_soon();
    co_await sleep_for(retry_pause);
    WEFT_CO_ASSIGN(mover, mover_for(cluster->map(), inode, ++silent));
  }
}

Task<Status> File::fetch() {
  for (int fetches = 0; is_released(*inode_); ++fetches) {
    if (fetches == max_fetches) co_return never_resident(id());
    const bool first = !fetching_;
    if (first) fetching_ = std::make_shared<Fetching>();
    const std::shared_ptr<Fetching> shared = fetching_;
    if (first) {
      shared->outcome = co_await bring_back();
      fetching_.reset();
      shared->ended.wake_all();
    }
    while (!shared->outcome) co_await shared->ended.wait();
    WEFT_CO_TRY(*shared->outcome);
  }
  co_return {};
}

Task<Status> File::bring_back() {
  pb::MoveRequest request = request_to(pb::MoveRequest::FETCH, id());
  request.set_urgent(true);
  const Status moved = co_await await_move(&client_.cluster, std::move(request));
  WEFT_CO_TRY(co_await refresh());
  if (moved || !is_released(*inode_)) co_return {};
  // The store's errnos would tell a program something false about the file.
  const bool no_room = moved.failed_with(ENOSPC) || moved.failed_with(EDQUOT);
  co_return fail(no_room ? moved.error().code : EIO, "cannot fetch inode {}: {}", inode_->id(),
                 printable(moved.error().message()));
}

}  // namespace weft::client
