#include "meta/ops/migrate.h"

#include <sys/stat.h>

#include "common/kv/numbered.h"
#include "common/layout/content.h"
#include "common/runtime/log.h"
#include "meta/data/layout_match.h"
#include "meta/store/inode_check.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t max_migrations_per_session = 1024;

std::string key_of(SessionId session, uint64_t token) {
  return make_key(key::migration_tag, session, token);
}

Status check_room(Store& store, SessionId session) {
  size_t count = 0;
  WEFT_TRY(store.records().scan(make_key(key::migration_tag, session), "",
                                [&count](std::string_view /*key*/, std::string_view /*value*/) {
                                  return ++count < max_migrations_per_session;
                                }));
  if (count < max_migrations_per_session) return {};
  return fail(EBUSY, "a client may migrate {} files of one shard at once", count);
}

Result<pb::Inode> movable_inode(Store& store, InodeId id) {
  WEFT_ASSIGN(pb::Inode inode, store.inode(id));
  WEFT_TRY(check_inode(inode));
  if (!S_ISREG(inode.mode())) return fail(EINVAL, "only a regular file can be migrated");
  WEFT_TRY(check_not_lost(inode));
  inode.clear_xattrs();
  inode.clear_inline_data();
  return inode;
}

Result<pb::Migration> add_migration(Store& store, const std::string& key, uint64_t inode,
                                    pb::Layout layout) {
  pb::Migration migration;
  migration.set_inode(inode);
  *migration.mutable_layout() = std::move(layout);
  WEFT_ASSIGN(const uint64_t data_id, store.mint(store.shard()));
  migration.set_data_id(data_id);
  Batch batch;
  batch.put(key, migration.SerializeAsString());
  WEFT_TRY(store.append(std::move(batch)));
  return migration;
}

void adopt_data(pb::Inode& inode, const pb::Migration& migration) {
  inode.set_data_id(migration.data_id());
  *inode.mutable_layout() = migration.layout();
  inode.set_layout_generation(inode.layout_generation() + 1);
  inode.clear_unsynced();
}

Status retire(Shard& shard, const std::string& key, const pb::Migration& migration) {
  pb::Inode copy;
  adopt_data(copy, migration);
  Edit edit(shard.store);
  edit.retire_data(copy);
  edit.batch.erase(key);
  WEFT_TRY(edit.commit());
  shard.collector.wake();
  return {};
}

Status retire_dead(Shard& shard) {
  std::map<std::string, pb::Migration> dead;
  WEFT_TRY(
      scan_numbered<pb::Migration, 2>(shard.store.records(), make_key(key::migration_tag), "",
                                      [&](std::string_view key, pb::Migration migration) {
                                        if (!shard.sessions.exists(SessionId{key_number(key, 0)})) {
                                          dead.emplace(key, std::move(migration));
                                        }
                                        return true;
                                      }));
  for (const auto& [key, migration] : dead) WEFT_TRY(retire(shard, key, migration));
  return {};
}

// The exclusive hold has made every writer publish, so an equal data version means equal bytes.
// The times and the data version stay, and with the latter so do the pages that nodes have cached.
Status swap_data(Shard& shard, SessionId session, const pb::FinishMigrationRequest& request,
                 pb::Inode& inode, Edit& edit) {
  const std::string key = key_of(session, request.token());
  WEFT_ASSIGN(const auto migration, get_record<pb::Migration>(shard.store.records(), key));
  if (!migration || migration->inode() != inode.id() ||
      shard.holds.writes_after(session, InodeId{inode.id()}, request.last_token())) {
    return fail(ECANCELED, "the client lost touch with the file's shard");
  }
  WEFT_TRY(check_hold(shard, session, inode, pb::Hold::EXCLUSIVE_WRITE));
  if (inode.data_id() != request.from_data_id() ||
      inode.data_version() != request.from_data_version()) {
    return fail(ECANCELED, "the file changed while it was copied");
  }
  edit.retire_data(inode);
  edit.batch.erase(key);
  adopt_data(inode, *migration);
  inode.set_allocated_bytes(request.allocated_bytes());
  return {};
}

}  // namespace

Answer<pb::StartMigrationReply> start_migration(Shard* shard, Caller caller,
                                                pb::StartMigrationRequest request) {
  if (request.inherited()) {
    *request.mutable_layout() = without_drained(request.layout(), shard->cluster.map());
  }
  WEFT_CO_ASSIGN(pb::Layout layout, co_await choose_layout(shard, &request.layout()));
  WEFT_CO_TRY(shard->sessions.live(caller.session));
  Store& store = shard->store;
  pb::StartMigrationReply reply;
  WEFT_CO_ASSIGN(*reply.mutable_from(), movable_inode(store, InodeId{request.inode()}));

  // A request that is resent across a restart finds its record.
  const std::string key = key_of(caller.session, request.token());
  WEFT_CO_ASSIGN(auto migration, get_record<pb::Migration>(store.records(), key));
  if (!migration) {
    if (meets_wish(reply.from().layout(), request.layout(), layout, shard->cluster.map())) {
      co_return reply;
    }
    WEFT_CO_TRY(check_room(store, caller.session));
    WEFT_CO_ASSIGN(migration, add_migration(store, key, request.inode(), std::move(layout)));
  }
  adopt_data(*reply.mutable_to() = reply.from(), *migration);
  // No power cut can now take the record, or bring this data version round with other bytes.
  WEFT_CO_TRY(co_await store.sync());
  co_return reply;
}

Answer<pb::Inode> start_fetch(Shard* shard, Caller caller, pb::StartFetchRequest request) {
  WEFT_CO_TRY(shard->sessions.live(caller.session));
  Store& store = shard->store;
  WEFT_CO_ASSIGN(pb::Inode inode, movable_inode(store, InodeId{request.inode()}));
  const std::string key = key_of(caller.session, request.token());
  WEFT_CO_ASSIGN(auto migration, get_record<pb::Migration>(store.records(), key));
  if (!migration) {
    WEFT_CO_TRY(check_room(store, caller.session));
    leave_lost_groups(*shard, inode);
    WEFT_CO_ASSIGN(migration, add_migration(store, key, request.inode(), inode.layout()));
  }
  adopt_data(inode, *migration);
  WEFT_CO_TRY(co_await store.sync());
  co_return inode;
}

Status adopt_fetched(SessionId session, uint64_t token, pb::Inode& inode, Edit& edit) {
  const std::string key = key_of(session, token);
  WEFT_ASSIGN(const auto migration, get_record<pb::Migration>(edit.store().records(), key));
  if (!migration || migration->inode() != inode.id()) {
    return fail(ECANCELED, "the mover lost touch with the file's shard");
  }
  edit.retire_data(inode);
  edit.batch.erase(key);
  adopt_data(inode, *migration);
  restamp(inode);  // An imported file has no stamp yet, and a restore can bring a data id round.
  return {};
}

Answer<pb::Outcome> finish_migration(Shard* shard, Caller caller,
                                     pb::FinishMigrationRequest request) {
  const auto change = [&](pb::Inode& inode, Edit& edit) {
    return swap_data(*shard, caller.session, request, inode, edit);
  };
  WEFT_CO_ASSIGN(pb::Outcome outcome,
                 co_await shard->leader.update(caller, InodeId{request.inode()}, change));
  // Before the client gives its hold back, and writers turn to the new data.
  WEFT_CO_TRY(co_await shard->store.sync());
  co_return outcome;
}

Answer<pb::Empty> abandon_migration(Shard* shard, Caller caller,
                                    pb::AbandonMigrationRequest request) {
  const std::string key = key_of(caller.session, request.token());
  WEFT_CO_ASSIGN(const auto migration, get_record<pb::Migration>(shard->store.records(), key));
  if (migration) WEFT_CO_TRY(retire(*shard, key, *migration));
  // The client will not say it again.
  WEFT_CO_TRY(co_await shard->store.sync());
  co_return pb::Empty();
}

void drop_dead_migrations(Shard& shard) {
  if (const Status retired = retire_dead(shard); !retired) {
    log::warning("cannot free unfinished migrations yet: {}", retired.error().message());
  }
}

}  // namespace weft::meta
