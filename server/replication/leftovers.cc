#include "server/replication/leftovers.h"

#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"

namespace weft {

Task<Result<bool>> free_strays(Roster* roster, TargetId target) {
  bool done = true;
  ChunkStore* store = roster->store_of(target);
  for (DataKey from; store != nullptr && store->health(); co_await yield()) {
    std::optional<DataKey> next;
    WEFT_CO_TRY(store->index().scan_data(from, [&next](DataKey key, const DataState&) {
      next = key;
      return false;
    }));
    if (!next) break;
    const pb::Copies* copies = roster->cluster().map().copies_of(next->group);
    if (copies != nullptr && is_in_sync(*copies) && !involves(*copies, raw(target))) {
      if (const auto turn = co_await roster->leave(next->group, target)) {
        WEFT_CO_TRY(co_await store->forget(*next));
        reached(FaultPoint::stray_freed);
        from = *next;
        continue;
      }
      done = false;  // Requests of an earlier epoch are still ending.
    }
    if (raw(next->group) == UINT32_MAX) break;
    from = {.group = GroupId{raw(next->group) + 1}};
  }
  co_return done;
}

Task<bool> discard_damaged(Roster* roster, TargetId target) {
  ChunkStore* store = roster->store_of(target);
  if (store == nullptr || !store->health()) co_return true;
  bool none = true;
  for (const std::set<DataKey> damaged = store->index().damaged(); const DataKey data : damaged) {
    const pb::Copies* copies = roster->cluster().map().copies_of(data.group);
    if (copies == nullptr || takes_writes(*copies, raw(target))) continue;
    none = false;
    const auto turn = co_await roster->leave(data.group, target);
    // No change to those chunks may be left for a recovery to undo.
    if (turn && co_await store->sync() && store->index().discard_damaged(data)) {
      log::warning("target {} has discarded damaged records of data {:#x}", raw(target),
                   raw(data.id));
    }
  }
  co_return none;
}

}  // namespace weft
