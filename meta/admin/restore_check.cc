#include "meta/admin/restore_check.h"

#include "common/layout/content.h"
#include "common/layout/layout.h"
#include "common/runtime/log.h"
#include "meta/ops/ops.h"
#include "meta/ops/tier.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr Duration patience = 20s;
constexpr Duration first_retry = 250ms;
constexpr Duration longest_retry = 10s;
constexpr size_t inodes_per_turn = 1024;

// The file may have been overwritten since the backup, and a release would then lose those bytes.
Task<Status> forget_object(Shard* shard, InodeId id) {
  co_await yield();
  WEFT_CO_ASSIGN(const pb::Inode seen, shard->store.inode(id));
  if (!seen.has_object()) co_return {};
  const auto change = [](pb::Inode& inode, Edit& /*edit*/) -> Status {
    if (!is_released(inode)) inode.clear_object();
    return {};
  };
  co_return co_await status_of(shard->leader.update({}, id, change));
}

}  // namespace

Status RestoreCheck::recover() {
  WEFT_ASSIGN(const auto mark, shard_.store.records().get(make_key(key::restored_tag)));
  holding_clients_ = mark.has_value();
  return {};
}

void RestoreCheck::start() {
  if (holding_clients_) spawn(run());
}

Task<Status> RestoreCheck::await_first_pass() {
  for (const Instant deadline = shard_.deadline(); holding_clients_;) {
    if (!co_await passed_.wait_until(deadline)) {
      co_return fail(ETIMEDOUT, "shard {} was restored, and is still checking its files",
                     raw(shard_.id));
    }
  }
  co_return {};
}

Task<> RestoreCheck::run() {
  const Instant since = now();
  for (Duration pause = first_retry;; pause = std::min(2 * pause, longest_retry)) {
    const Status passed = co_await pass();
    if (passed || now() - since >= patience) holding_clients_ = false;
    passed_.wake_all();
    if (passed) co_return;
    log::warning("cannot check all restored files yet: {}", passed.error().message());
    co_await sleep_for(pause);
  }
}

Task<Status> RestoreCheck::pass() {
  if (!restamped_) WEFT_CO_TRY(co_await restamp_files());
  WEFT_CO_TRY(co_await shard_.cluster.refresh());
  Census census;
  WEFT_CO_TRY(co_await count_files(census));
  uint64_t highest = 0;
  const uint64_t first = mint_id(shard_.id, shard_.id, 0);
  co_await census.take(shard_.cluster, first, first + (uint64_t{1} << id_counter_bits),
                       [&highest](GroupId /*group*/, const pb::DataList::Data& data) {
                         highest = std::max(highest, key::counter_of(data.id()));
                       });
  // The restore has skipped ids by a guess. The targets know of those that matter most.
  WEFT_CO_TRY(co_await shard_.store.skip_ids_past(highest));

  for (const Census::File& file : census.files()) {
    const Census::Harm harm = census.harm_to(file);
    if (file.found_bytes > file.allocated_bytes) shard_.recounter.doubt(file.inode);
    // A target forgets after a day that it deleted something. Lesser gaps are holes punched since.
    const bool forgotten = harm == Census::Harm::missing && file.found_bytes == 0;
    Status mended;
    if (harm == Census::Harm::deleted || harm == Census::Harm::cut || forgotten) {
      mended = co_await mend(file, harm);
    } else if (file.found_bytes > 0) {
      mended = co_await forget_object(&shard_, file.inode);
    }
    if (!mended.failed_with(ESTALE)) WEFT_CO_TRY(mended);
  }
  if (census.failures().empty()) {
    Batch batch;
    batch.erase(make_key(key::restored_tag));
    WEFT_CO_TRY(shard_.store.append(std::move(batch)));
  }
  WEFT_CO_TRY(co_await shard_.store.sync());
  if (!census.failures().empty()) co_return fail(census.failures().begin()->second);
  co_return {};
}

// Any file may have been overwritten since the backup, and a node may have cached it before that.
// No client has been let in, so there is no lease to recall.
Task<Status> RestoreCheck::restamp_files() {
  for (std::string from; !restamped_; co_await yield()) {
    size_t seen = 0;
    Batch batch;
    const auto visit = [&](std::string_view key, std::string_view value) {
      from = std::string(key) + '\0';
      auto inode = parse_record<pb::Inode>(value);
      if (inode && S_ISREG(inode->mode()) && inode->content() == pb::Inode::STRIPED) {
        restamp(*inode);
        batch.put(std::string(key), inode->SerializeAsString());
      }
      return ++seen < inodes_per_turn;
    };
    WEFT_CO_TRY(shard_.store.records().scan(make_key(key::inode_tag), std::string(from), visit));
    if (!batch.changes.empty()) WEFT_CO_TRY(shard_.store.append(std::move(batch)));
    restamped_ = seen < inodes_per_turn;
  }
  co_return {};
}

Task<Status> RestoreCheck::count_files(Census& census) {
  for (std::string from;; co_await yield()) {
    size_t seen = 0;
    WEFT_CO_TRY(shard_.store.records().scan(make_key(key::inode_tag), std::string(from),
                                            [&](std::string_view key, std::string_view value) {
                                              from = std::string(key) + '\0';
                                              // What is damaged is for fsck.
                                              const auto inode = parse_record<pb::Inode>(value);
                                              if (inode && S_ISREG(inode->mode()) &&
                                                  !is_lost(*inode) &&
                                                  check_layout(inode->layout())) {
                                                census.add(*inode);
                                              }
                                              return ++seen < inodes_per_turn;
                                            }));
    if (seen < inodes_per_turn) co_return {};
  }
}

Task<Status> RestoreCheck::mend(Census::File file, Census::Harm harm) {
  const auto change = [&](pb::Inode& inode, Edit& edit) -> Status {
    if (!file.matches(inode, harm)) return fail(ESTALE);
    // All its bytes are in the inode. It only needs an id under which it can grow.
    if (inode.content() == pb::Inode::INLINE || inode.size() == 0) return replace_data(inode, edit);
    if (is_archived(inode)) return release_data(inode, edit);
    mark_lost(inode);
    note_data_change(inode);
    return {};
  };
  co_return co_await status_of(shard_.leader.update({}, file.inode, change));
}

}  // namespace weft::meta
