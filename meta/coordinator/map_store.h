#pragma once

#include <algorithm>

#include "common/kv/identity.h"
#include "common/kv/record.h"
#include "common/proto/cluster.pb.h"

namespace weft {

// Whether each group and shard has a home and a member, which all who change the map count on.
inline bool is_whole(const pb::ClusterMap& map) {
  const auto is_held = [](const auto& place) {
    return !place.copies().homes().empty() && !place.copies().members().empty();
  };
  return std::ranges::all_of(map.groups(), is_held) && std::ranges::all_of(map.shards(), is_held);
}

// Where the cluster map is kept, and who may change it.
class MapStore : Pinned {
 public:
  virtual ~MapStore() = default;

  // Waits until this coordinator is in charge, and gives the latest durable map, which is whole. A
  // new cluster's has version 0, and only its id.
  virtual Task<Result<pb::ClusterMap>> take_charge() = 0;

  // While this holds, no other coordinator has taken charge since we did. Cheap to call.
  [[nodiscard]] virtual bool in_charge() const = 0;

  // Ends once the map is durable. After a failure, it may have been stored or not.
  virtual Task<Status> save(const pb::ClusterMap& map) = 0;

  // Lets another coordinator take charge at once, and ends ours for good.
  virtual Task<> resign() { co_return; }

  // Why the store cannot be used just now, if it cannot.
  [[nodiscard]] virtual std::string trouble() const { return ""; }

  // Says that the store lacks this map, and what to do. `dir` is the coordinator's.
  [[nodiscard]] virtual std::string describe_loss(std::string_view dir,
                                                  std::string_view map) const {
    return fmt::format(
        "the coordinator's directory, {}, does not hold {}; mount its drive or put "
        "the directory back, and restart the coordinator",
        dir, map);
  }
};

// The whole map under one key of the only coordinator's own store, which it has claimed.
class EmbeddedMapStore final : public MapStore {
 public:
  explicit EmbeddedMapStore(KvStore& store) : store_(store) {}

  Task<Result<pb::ClusterMap>> take_charge() override {
    // An earlier process may have written a version and died before it synced.
    WEFT_CO_TRY(co_await store_.sync());
    WEFT_CO_ASSIGN(auto stored, get_record<pb::ClusterMap>(store_, key));
    WEFT_CO_ASSIGN(const Membership membership, membership_of(store_));
    pb::ClusterMap map = std::move(stored).value_or(pb::ClusterMap());
    if (!is_whole(map)) {
      co_return fail(EBADMSG, "the stored cluster map has a group or a shard that nobody holds");
    }
    map.set_id(membership.instance);
    co_return map;
  }

  [[nodiscard]] bool in_charge() const override { return true; }

  Task<Status> save(const pb::ClusterMap& map) override {
    Batch batch;
    batch.put(std::string(key), map.SerializeAsString());
    WEFT_CO_TRY(store_.write(batch));
    co_return co_await store_.sync();
  }

 private:
  static constexpr std::string_view key = "M";

  KvStore& store_;
};

}  // namespace weft
