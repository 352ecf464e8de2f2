#pragma once

#include <deque>
#include <memory>

#include "common/kv/identity.h"
#include "common/metrics/source.h"
#include "common/proto/base.pb.h"
#include "common/rpc/endpoint.h"
#include "meta/coordinator/load_table.h"
#include "meta/coordinator/mending.h"
#include "meta/coordinator/usage.h"
#include "meta/coordinator/watch.h"

namespace weft {

class MapStore;

// Keeps the cluster map: admits servers, and decides who holds which copies. While another
// coordinator is in charge it answers EREMCHG. Destroy the reactor's tasks before it.
class Coordinator : Pinned {
 public:
  static StoreIdentity identity(const std::string& cluster);

  // With the map in a store of its own, and so in charge when this ends. `about` gives the pid and
  // the dir.
  static Task<Result<std::unique_ptr<Coordinator>>> start(Endpoint* endpoint, KvStore* store,
                                                          Settings settings,
                                                          pb::ServiceReport about,
                                                          CopyWishes wishes = {});

  // One of several, which takes charge whenever the store lets it.
  static std::unique_ptr<Coordinator> stand_by(Endpoint* endpoint, std::unique_ptr<MapStore> store,
                                               Settings settings, pb::ServiceReport about,
                                               CopyWishes wishes);
  ~Coordinator();

  // Gives up the charge, for another coordinator to take.
  Task<Status> stop();

  // The latest durable version.
  [[nodiscard]] const pb::ClusterMap& map() const { return map_; }

 private:
  // A change to the map that waits for its turn. One that fails must leave the map as it was.
  struct Edit {
    std::function<Status(pb::ClusterMap&)> apply;
    std::optional<Status> result;
  };

  Coordinator(Endpoint& endpoint, std::unique_ptr<MapStore> store, Settings settings,
              pb::ServiceReport about, CopyWishes wishes);

  Task<Result<pb::ServiceReport>> report(Caller caller, pb::Empty request);
  Task<Result<pb::AllotReply>> allot(Caller caller, pb::AllotRequest request);
  Task<Result<pb::AnnounceReply>> announce(Caller caller, pb::AnnounceRequest request);
  Task<Result<pb::AnnounceReply>> edit_copies(Caller caller, pb::EditCopiesRequest request);
  Task<Result<pb::AnnounceReply>> reshape(Caller caller, pb::ReshapeRequest request);
  Task<Result<pb::AnnounceReply>> set_sharing(Caller caller, pb::SetSharingRequest request);
  Task<Result<pb::GetMapReply>> get_map(Caller caller, pb::GetMapRequest request);
  Task<Result<pb::Usage>> get_usage(Caller caller, pb::Empty request);
  Task<Result<pb::Loads>> get_loads(Caller caller, pb::LoadsRequest request);

  void serve();
  [[nodiscard]] Status check_in_charge() const;
  [[nodiscard]] Status check_map_id(const Caller& caller, uint64_t map_id) const;
  [[nodiscard]] pb::AnnounceReply latest() const;
  void note_refusal(const pb::ServiceReport& report, const Status& admitted);

  Task<Status> take_charge();
  Task<> keep_watch();
  Task<Status> edit(std::function<Status(pb::ClusterMap&)> apply);
  Task<> save_edits();
  Task<Status> save(pb::ClusterMap next);
  void adopt(pb::ClusterMap map);
  void write_figures(metrics::Sheet& sheet) const;

  Endpoint& endpoint_;
  std::unique_ptr<MapStore> store_;
  Settings settings_;
  pb::ServiceReport about_;
  CopyWishes wishes_;

  std::optional<Watch> watch_;  // While we are in charge.
  pb::ClusterMap map_;
  std::string serialized_map_;
  std::deque<std::shared_ptr<Edit>> edits_;
  bool saving_ = false;
  WaitQueue saved_;
  Reports reports_;
  std::map<NodeId, pb::ServiceReport::Refusal> refusals_;
  LoadTable loads_;
  metrics::Source figures_{std::bind_front(&Coordinator::write_figures, this)};
};

}  // namespace weft
