#pragma once

#include <deque>

#include "meta/coordinator/map_store.h"
#include "meta/etcd/gateway.h"

namespace weft {

// The map in etcd, which also elects the coordinator. The keys are below "/weft/CLUSTER/":
//
//   leader         Exists while a coordinator's lease does. A failed save has it written anew.
//                  Every read and write of the map is conditional on its revision: the fence.
//   map            A MapHead, which names the slot that holds the map.
//   slot/S/N       The pieces of a whole map, each small enough for a request. A rewrite fills the
//                  other slot, and switches with its last piece.
//   slot/S/patch/N The saves since. Each member of etcd keeps its last 5,000 writes or more in
//                  memory, so most saves must be far smaller than the map.
//
// Destroy the reactor's tasks before it.
class EtcdMapStore final : public MapStore {
 public:
  // `name` is for whoever looks at the leader key.
  static Result<std::unique_ptr<EtcdMapStore>> open(EventLoop& loop,
                                                    std::vector<std::string> endpoints,
                                                    etcd::Tls tls, std::string_view cluster,
                                                    std::string name);

  Task<Result<pb::ClusterMap>> take_charge() override;
  [[nodiscard]] bool in_charge() const override {
    return loaded_ && fence_ != 0 && now() < safe_until_;
  }
  Task<Status> save(const pb::ClusterMap& map) override;

  Task<> resign() override;
  [[nodiscard]] std::string trouble() const override;
  [[nodiscard]] std::string describe_loss(std::string_view dir,
                                          std::string_view map) const override;

 private:
  EtcdMapStore(std::unique_ptr<etcd::Gateway> gateway, std::string prefix, std::string name)
      : gateway_(std::move(gateway)), prefix_(std::move(prefix)), name_(std::move(name)) {}

  Task<Result<std::optional<pb::ClusterMap>>> try_to_take_charge();
  Task<Result<bool>> claim();
  Task<Status> renew(int64_t fence);
  Task<> keep_renewing(int64_t fence);
  void note(const Status& attempt);

  Task<Result<pb::ClusterMap>> load();
  Task<Result<std::string>> read_slot();
  Task<Status> append(std::string_view patch);
  Task<Status> rewrite(std::string_view bytes);
  Task<Status> switch_head(etcd::Transaction step, etcd::MapHead next, size_t saved_bytes);
  Task<> compact(int64_t revision);
  Task<Result<etcd::Reply>> commit(etcd::Transaction transaction);

  [[nodiscard]] etcd::Transaction fenced() const;
  [[nodiscard]] etcd::Transaction save_step() const;
  [[nodiscard]] std::string leader_key() const { return prefix_ + "leader"; }
  [[nodiscard]] std::string head_key() const { return prefix_ + "map"; }
  [[nodiscard]] std::string slot_key(uint64_t slot) const;
  [[nodiscard]] std::string piece_key(uint64_t slot, uint64_t offset) const;
  [[nodiscard]] std::string patch_key(uint64_t index) const;
  [[nodiscard]] Failure unreadable(std::string_view why) const;

  std::unique_ptr<etcd::Gateway> gateway_;
  std::string prefix_;
  std::string name_;

  int64_t lease_ = 0;
  int64_t fence_ = 0;  // 0 while we are known not to be in charge.
  Instant safe_until_;
  bool loaded_ = false;
  bool resigned_ = false;
  etcd::MapHead head_;
  int64_t head_revision_ = 0;
  std::string stored_;  // The bytes that the head stands for, to which the next patch applies.

  std::deque<std::string> failures_;  // The last since a success, one for each member at most.
  Instant next_complaint_;
  std::string unreadable_;  // Why the map could not be loaded.
};

}  // namespace weft
