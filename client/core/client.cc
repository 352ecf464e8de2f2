#include "client/core/client.h"

#include "common/proto/client_methods.h"
#include "common/proto/cluster_methods.h"

namespace weft::client {
namespace {

Task<Status> drop_place(Kernel* kernel, InodeId directory) {
  co_await kernel->drop_place(directory);
  co_return {};
}

Task<Result<pb::Empty>> note_eviction(Session* session, Caller /*caller*/,
                                      pb::EndSessionRequest request) {
  session->lose(SessionId{request.session()});
  co_return pb::Empty();
}

Task<Result<pb::Empty>> confirm_closed(OpenFiles* files, Caller /*caller*/,
                                       pb::InodeRequest request) {
  WEFT_CO_TRY(co_await files->check_closed_here(InodeId{request.inode()}));
  co_return pb::Empty();
}

Task<> open_in_background(Session* session, ShardId shard) {
  std::ignore = co_await session->open(shard);  // Whoever needs the shard waits for it again.
}

}  // namespace

Client::Client(ClusterView& view, const Settings& tuning, Kernel& front, Process process)
    : settings(tuning),
      cluster(view),
      kernel(front),
      session(cluster, settings, std::move(process),
              {.reclaim = std::bind_front(&Client::reclaim, this),
               .lost =
                   [this] {
                     cache.drop_all();
                     files.session_lost();
                   },
               .open_files = [this] { return files.count(); }}),
      targets(cluster, session, settings, [this] { files.release_buffers(); }) {
  Endpoint& endpoint = cluster.endpoint();
  endpoint.serve(method::recall, this, &Client::recall);
  endpoint.serve(method::recall_hold, this, &Client::recall_hold);
  endpoint.serve(method::settle, this, &Client::settle);
  endpoint.serve(method::confirm_closed, std::bind_front(confirm_closed, &files));
  endpoint.serve(method::note_eviction, std::bind_front(note_eviction, &session));
  endpoint.open();
}

Task<Status> Client::start() {
  WEFT_CO_TRY(co_await cluster.refresh());
  for (uint32_t shard = 1; shard < cluster.map().shard_count(); ++shard) {
    spawn(open_in_background(&session, ShardId{shard}));
  }
  co_return co_await session.open(home_of(root));
}

Task<Status> Client::stop() {
  const Status published = co_await files.publish_all();
  cache.drop_all(Instant::max());
  co_await session.close();
  if (data_cache) co_await data_cache->close();
  co_return published;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it sends a request.
Task<Result<pb::Usage>> Client::usage() {
  return cluster.ask_coordinator(method::get_usage, pb::Empty());
}

Task<Status> Client::reclaim(ShardId shard) {
  cache.drop_shard(shard);
  kernel.drop_data(shard);
  co_await kernel.drop_places();
  co_return co_await files.reclaim_at(shard);
}

Task<Result<pb::Empty>> Client::recall(Caller /*caller*/, pb::RecallRequest request) {
  cache.recall(request);
  TaskGroup duties;
  duties.start(files.register_at(ShardId{request.shard()}));
  for (const pb::Lease& lease : request.leases()) {
    if (lease.kind() == pb::Lease::PLACE) duties.start(drop_place(&kernel, InodeId{lease.inode()}));
  }
  WEFT_CO_TRY(co_await duties.join());
  co_return pb::Empty();
}

Task<Result<pb::Empty>> Client::recall_hold(Caller /*caller*/, pb::Hold request) {
  co_await mutations.await_create(request.token());
  if (const FileRef file = files.find(InodeId{request.inode()})) {
    WEFT_CO_TRY(co_await file->give_up_writing(request.token(), request.for_seal()));
  }
  co_return pb::Empty();
}

Task<Result<pb::Empty>> Client::settle(Caller /*caller*/, pb::InodeRequest request) {
  co_await kernel.settle(InodeId{request.inode()});
  co_return pb::Empty();
}

}  // namespace weft::client
