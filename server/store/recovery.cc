#include "server/store/recovery.h"

#include <algorithm>

#include "common/kv/numbered.h"
#include "common/layout/checksum.h"
#include "common/runtime/log.h"
#include "common/runtime/sync.h"

namespace weft {
namespace {

constexpr size_t parallel_reads = 8;

using Entries = std::vector<pb::JournalRecord>;

Failure damaged_journal() { return fail(EIO, "the journal in the index is damaged"); }

Result<Entries> read_journal(KvStore& store, uint64_t synced_sequence) {
  Entries entries;
  bool in_sequence = true;
  WEFT_TRY(scan_numbered<pb::JournalRecord, 1>(
      store, make_key(tag::journal), make_key(tag::journal, synced_sequence + 1),
      [&](std::string_view key, pb::JournalRecord entry) {
        entries.push_back(std::move(entry));
        in_sequence = key_number(key, 0) == synced_sequence + entries.size();
        return in_sequence;
      }));
  if (!in_sequence) return damaged_journal();
  return entries;
}

// Finds the first entry whose blocks did not all reach the disk.
class Verifier {
 public:
  Verifier(Disk& disk, const Entries& entries)
      : disk_(disk), entries_(entries), first_lost_(entries.size()) {}

  Task<Result<size_t>> count_intact() {
    TaskGroup readers;
    for (size_t i = 0; i < parallel_reads; ++i) readers.start(verify_some());
    WEFT_CO_TRY(co_await readers.join());
    co_return first_lost_;
  }

 private:
  Task<Status> verify_some() {
    const AlignedBytes memory(chunk_size);
    while (next_ < first_lost_) {
      const size_t position = next_++;
      WEFT_CO_ASSIGN(const bool intact, co_await is_intact(entries_[position], memory.span()));
      if (!intact) first_lost_ = std::min(first_lost_, position);
    }
    co_return {};
  }

  Task<Result<bool>> is_intact(const pb::JournalRecord& entry, std::span<char> memory) {
    const pb::BlockMapRecord& written = entry.written();
    if (written.addresses_size() != written.block_counts_size()) co_return damaged_journal();
    size_t filled = 0;
    for (int i = 0; i < written.addresses_size(); ++i) {
      const size_t length = written.block_counts(i) * block_size;
      if (filled + length > memory.size() || written.addresses(i) >= address_limit)
        co_return damaged_journal();
      const Status read =
          co_await disk_.read(written.addresses(i) * block_size, memory.subspan(filled, length));
      if (!read) {  // A drive may refuse to read a sector that the power cut tore.
        log::warning("{}", read.error().message());
        co_return false;
      }
      filled += length;
    }
    std::vector<uint64_t> checksums(filled / block_size);
    checksum_blocks(0, {memory.data(), filled}, checksums);
    co_return filled == 0 || digest_of(checksums) == entry.digest();
  }

  Disk& disk_;
  const Entries& entries_;
  size_t next_ = 0;
  size_t first_lost_;
};

// The entry must be the latest.
Status undo(ChunkIndex& index, const pb::JournalRecord& entry, uint64_t sequence) {
  const ChunkKey key{.data = {.group = GroupId{entry.group()}, .id = DataId{entry.data_id()}},
                     .index = entry.chunk()};
  if (entry.first_blocks_size() != entry.end_blocks_size()) return damaged_journal();
  std::vector<Blocks> blocks;
  for (int i = 0; i < entry.first_blocks_size(); ++i) {
    const Blocks run{.first = entry.first_blocks(i), .end = entry.end_blocks(i)};
    if (run.first >= run.end || (i > 0 && run.first < blocks.back().end)) return damaged_journal();
    blocks.push_back(run);
  }
  WEFT_ASSIGN(const BlockMap replaced, BlockMap::decode(entry.replaced()));
  if (replaced.slice(blocks).block_count() != replaced.block_count()) return damaged_journal();
  WEFT_ASSIGN(const Chunk* current, index.chunk(key));
  Chunk chunk{.version = entry.old_version(),
              .truncate_generation = entry.old_truncate_generation(),
              .blocks = current->blocks.with(blocks, replaced),
              .receipts = current->receipts};
  if (entry.added_request() && !chunk.receipts.empty()) chunk.receipts.pop_back();
  if (entry.replaced_requests()) chunk.receipts.clear();  // They vouch for bytes that are going.

  Batch batch;
  batch.erase(make_key(tag::journal, sequence));
  return index.replace_chunk(key, std::move(chunk), current->blocks.slice(blocks), replaced,
                             std::move(batch));
}

}  // namespace

Task<Result<pb::TargetRecord>> attach_disk(Disk& disk, KvStore& store) {
  WEFT_CO_ASSIGN(const auto target, get_record<pb::TargetRecord>(store, make_key(tag::target)));
  if (target && (target->block_size() != block_size || target->chunk_size() != chunk_size)) {
    co_return fail(EPROTONOSUPPORT,
                   "it has blocks of {} bytes and chunks of {}, and this weft needs {} and {}",
                   target->block_size(), target->chunk_size(), block_size, chunk_size);
  }
  WEFT_CO_TRY(co_await disk.attach());
  if (target) co_return *target;

  // With an empty index all the data would count as free, and be punched out.
  WEFT_CO_ASSIGN(const uint64_t size, disk.size());
  if (size > 0) {
    co_return fail(EINVAL,
                   "it has data files but no index; restore the index, or empty the directory");
  }
  co_return pb::TargetRecord();
}

Task<Result<Survivors>> undo_damage(Disk& disk, KvStore& store, ChunkIndex& index,
                                    const pb::TargetRecord& target) {
  WEFT_CO_ASSIGN(const Entries entries, read_journal(store, target.synced_sequence()));
  size_t kept = 0;
  if (!entries.empty() && !target.sync_failed()) {
    Verifier verifier(disk, entries);
    WEFT_CO_ASSIGN(kept, co_await verifier.count_intact());
  }
  for (size_t count = entries.size(); count > kept; --count) {
    WEFT_CO_TRY(undo(index, entries[count - 1], target.synced_sequence() + count));
  }
  co_return Survivors{.kept = kept, .undone = entries.size() - kept};
}

}  // namespace weft
