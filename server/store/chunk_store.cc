#include "server/store/chunk_store.h"

#include "common/metrics/incidents.h"
#include "common/runtime/log.h"

namespace weft {

static_assert(block_size % Disk::alignment == 0);

ChunkStore::ChunkStore(Disk& disk, KvStore& store, Options options)
    : disk_(disk),
      store_(options.name, store),
      options_(std::move(options)),
      index_(store_, options_.cache_bytes / 2),
      allocator_(disk, options_.reserve_bytes),
      journal_(options_.name, disk, store_, index_, allocator_),
      fences_(store_),
      partial_blocks_(options_.cache_bytes / 2) {}

Task<Result<std::unique_ptr<ChunkStore>>> ChunkStore::open(Disk* disk, KvStore* store,
                                                           Options options) {
  std::unique_ptr<ChunkStore> opened(new ChunkStore(*disk, *store, std::move(options)));
  if (const Status recovered = co_await opened->recover(); !recovered) {
    co_return fail(recovered.error().code, "cannot start {}: {}", opened->options_.name,
                   recovered.error().message());
  }
  co_return opened;
}

Task<Status> ChunkStore::recover() {
  WEFT_CO_TRY(co_await claim_store(store_, options_.identity));
  WEFT_CO_TRY(co_await journal_.recover());
  WEFT_CO_TRY(allocator_.load(index_.used()));
  co_return fences_.load();
}

void ChunkStore::start() {
  allocator_.tidy_soon();
  spawn(keep_pruning());
}

Task<Status> ChunkStore::stop() {
  WEFT_CO_TRY(co_await journal_.sync());
  co_await allocator_.give_back();
  co_return {};
}

Result<const DataState*> ChunkStore::live_data(DataKey data, SessionId writer) {
  WEFT_TRY(health());
  if (fences_.contains(writer)) {
    return fail(EKEYEXPIRED, "{} refuses writes of a session that has expired", options_.name);
  }
  WEFT_ASSIGN(const DataState* state, index_.data(data));
  if (state->deleted) return fail(ESTALE, "data {:#x} was deleted", raw(data.id));
  return state;
}

Failure ChunkStore::corrupt_block(DataKey data, uint64_t offset) const {
  Failure failure = fail(EIO, "the block at offset {} of data {:#x} is corrupt on {}", offset,
                         raw(data.id), options_.name);
  metrics::count(metrics::Incident::corrupt_data);
  log::error("{}", failure.error().cause);
  return failure;
}

Task<Status> ChunkStore::sync(std::vector<Mark> marks) {
  // Checked first, so that a mark from the future cannot come true during the sync.
  bool all_survived = true;
  for (const Mark& mark : marks) {
    WEFT_CO_ASSIGN(const bool survived, journal_.survived(mark));
    all_survived &= survived;
  }
  WEFT_CO_TRY(co_await journal_.sync());
  if (all_survived) co_return {};
  co_return fail(EIO, "{} lost writes before they were synced; write the file again",
                 options_.name);
}

Task<Status> ChunkStore::fence(std::vector<SessionId> sessions) {
  for (const SessionId session : sessions) WEFT_CO_TRY(fences_.add(session));
  co_return co_await store_.sync();
}

}  // namespace weft
