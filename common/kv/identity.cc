#include "common/kv/identity.h"

#include "common/kv/record.h"
#include "common/proto/base.pb.h"
#include "common/runtime/reactor.h"

namespace weft {
namespace {

Result<pb::StoreIdentity> read_identity(KvStore& store) {
  WEFT_ASSIGN(auto found, get_record<pb::StoreIdentity>(store, identity_key));
  if (!found) return fail(EIO, "the store has lost its identity record");
  return *std::move(found);
}

Status write_identity(KvStore& store, const pb::StoreIdentity& record) {
  Batch batch;
  batch.put(std::string(identity_key), record.SerializeAsString());
  return store.write(batch);
}

}  // namespace

Status check_identity(KvStore& store, const StoreIdentity& expected) {
  WEFT_ASSIGN(const auto found, get_record<pb::StoreIdentity>(store, identity_key));
  if (!found) return {};
  if (found->format_version() > expected.format_version) {
    return fail(EPROTONOSUPPORT,
                "the data of {} has format version {}, and this weft reads up to {}; upgrade weft",
                found->owner(), found->format_version(), expected.format_version);
  }
  if (found->cluster() != expected.cluster || found->owner() != expected.owner) {
    return fail(EINVAL, "the data belongs to {} of cluster {}, not to {} of cluster {}",
                found->owner(), found->cluster(), expected.owner, expected.cluster);
  }
  return {};
}

Task<Status> claim_store(KvStore& store, StoreIdentity identity) {
  WEFT_CO_TRY(check_identity(store, identity));
  WEFT_CO_ASSIGN(const auto found, store.get(identity_key));
  if (!found) {
    pb::StoreIdentity record;
    record.set_format_version(identity.format_version);
    record.set_cluster(identity.cluster);
    record.set_owner(identity.owner);
    record.set_instance(random_u64() | 1);
    WEFT_CO_TRY(write_identity(store, record));
  }
  co_return co_await store.sync();
}

Result<Membership> membership_of(KvStore& store) {
  WEFT_ASSIGN(const pb::StoreIdentity record, read_identity(store));
  return Membership{.instance = record.instance(), .map_id = record.map_id()};
}

Task<Status> record_admission(KvStore& store, uint64_t map_id) {
  WEFT_CO_ASSIGN(pb::StoreIdentity record, read_identity(store));
  record.set_map_id(map_id);
  WEFT_CO_TRY(write_identity(store, record));
  co_return co_await store.sync();
}

}  // namespace weft
