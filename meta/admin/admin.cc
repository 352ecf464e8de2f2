#include "meta/admin/admin.h"

#include "meta/admin/clients.h"
#include "meta/admin_methods.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

Task<Result<pb::FileProbe>> probe_file(Shard* shard, Caller /*caller*/, pb::InodeRequest request) {
  const InodeId id{request.inode()};
  pb::FileProbe probe;
  WEFT_CO_ASSIGN(*probe.mutable_inode(), shard->store.inode(id));
  WEFT_CO_ASSIGN(const auto cut, shard->store.records().get(make_key(key::cut_tag, id)));
  probe.set_changing(cut.has_value() || shard->holds.is_written(id));
  co_return probe;
}

}  // namespace

void serve_admin(Shard* shard, Endpoint& endpoint) {
  endpoint.serve(method::pause_commits, &shard->snapshots, &Snapshots::pause);
  endpoint.serve(method::take_snapshot, &shard->snapshots, &Snapshots::take);
  endpoint.serve(method::resume_commits, &shard->snapshots, &Snapshots::resume);
  endpoint.serve(method::settle_snapshot, &shard->snapshots, &Snapshots::settle);
  endpoint.serve(method::read_records, &shard->snapshots, &Snapshots::read);
  endpoint.serve(method::drop_snapshot, &shard->snapshots, &Snapshots::drop);
  endpoint.serve(method::probe_file, std::bind_front(probe_file, shard));
  endpoint.serve(method::repair, std::bind_front(repair, shard));
  serve_client_list(shard, endpoint);
}

}  // namespace weft::meta
