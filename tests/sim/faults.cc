#include "tests/sim/faults.h"

#include <gtest/gtest.h>

#include "common/kv/key.h"
#include "common/proto/storage_methods.h"
#include "common/runtime/log.h"
#include "server/store/records.pb.h"

namespace weft::sim {
namespace {

// Past the time that it takes to drop a copy, and three in a row end before a session does.
constexpr Duration longest_fault = 5500ms;

bool is_in_sync(const ClusterMap& map) {
  const auto whole = [](const auto& place) { return weft::is_in_sync(place.copies()); };
  return std::ranges::all_of(map.message().groups(), whole) &&
         std::ranges::all_of(map.message().shards(), whole);
}

Task<Result<size_t>> scrub_all(ClusterView* cluster, pb::ClusterMap map) {
  size_t findings = 0;
  for (const auto& group : map.groups()) {
    pb::ScrubRequest request;
    request.set_group(group.id());
    for (bool more = true; more;) {
      WEFT_CO_ASSIGN(const auto reply,
                     co_await cluster->call(method::scrub, GroupId{group.id()}, request));
      if (!std::ranges::all_of(reply.findings(), &pb::ScrubReply::Finding::repaired))
        co_return fail(EIO, "a block is beyond repair");
      findings += reply.findings_size();
      more = reply.more();
      request.set_data_id(reply.data_id());
      request.set_chunk(reply.chunk());
    }
  }
  co_return findings;
}

// By key, the number and the checksum of each block.
std::map<std::string, std::vector<uint64_t>> chunks_of(const MemoryStore& index, uint32_t group) {
  std::map<std::string, std::vector<uint64_t>> chunks;
  const std::string prefix = make_key('C', group);
  for (auto item = index.contents().lower_bound(prefix);
       item != index.contents().end() && item->first.starts_with(prefix); ++item) {
    pb::ChunkRecord record;
    WEFT_ASSERT(record.ParseFromString(item->second));
    const pb::BlockMapRecord& blocks = record.blocks();
    for (int extent = 0, sum = 0; extent < blocks.first_blocks_size(); ++extent) {
      for (uint32_t i = 0; i < blocks.block_counts(extent); ++i) {
        chunks[item->first].insert(chunks[item->first].end(),
                                   {blocks.first_blocks(extent) + i, blocks.checksums(sum++)});
      }
    }
  }
  return chunks;
}

// Blocks that count as used, less those that chunks have.
int64_t leaked_blocks(const MemoryStore& index) {
  int64_t blocks = 0;
  for (const auto& [key, value] : index.contents()) {
    pb::NumberRecord used;
    pb::ChunkRecord chunk;
    if (key[0] == 'U' && used.ParseFromString(value)) blocks += static_cast<int64_t>(used.value());
    if (key[0] == 'C' && chunk.ParseFromString(value)) blocks -= chunk.blocks().checksums_size();
  }
  return blocks;
}

Records shared_records(const SteppedStore& store) {
  Records records = store.memory.contents();
  records.erase("V");
  return records;
}

}  // namespace

Faults::Faults(Cluster& cluster, Jobs& jobs)
    : cluster_(cluster), jobs_(jobs), random_(cluster.simulation().timeline().random().next()) {}

void Faults::note(std::string_view what, const Process& process) {
  log::info("at {:.3f}, fault: {} {}", in_seconds(cluster_.simulation().now().time_since_epoch()),
            what, process.name());
}

Process& Faults::any_service() {
  const uint64_t kind = random_.below(8);
  if (kind == 0) return cluster_.coordinator();
  if (kind < 4) return *cluster_.metas()[random_.below(cluster_.metas().size())].process;
  return *cluster_.servers()[random_.below(cluster_.servers().size())].process;
}

void Faults::strike(bool may_destroy) {
  if (random_.chance(0.5))
    cluster_.network().faults() = {
        .loss = 0.01, .duplication = 0.03, .reordering = 0.03, .transfer_failure = 0.01};
  // Most faults should find work under way.
  const auto at_work = [this] {
    jobs_.start_steps();
    wait(5ms);
  };
  if (may_destroy && random_.chance(0.5)) {
    at_work();
    // A failed transfer may just have left a group with one copy, which nothing would replace.
    if (is_in_sync(cluster_.map())) destroy();
    return;
  }
  for (uint64_t faults = 1 + random_.below(3); faults > 0; --faults) {
    at_work();
    interrupt();
    wait(longest_fault);
  }
}

void Faults::interrupt() {
  Process& process = any_service();
  const uint64_t kind = random_.below(6);
  if (kind < 2) {
    note("crash", process);
    process.crash();
    // Whoever crashed earlier comes back, and may now be the only copy that runs.
    cluster_.restart(kind == 0 ? process.name() : "");
  } else if (kind == 2) {
    note("pause", process);
    process.pause();
    paused_.push_back(&process);
  } else if (kind == 3) {
    note("isolate", process);
    cluster_.network().isolate(process.name());
  } else {
    // The clients still reach it, so it must stop serving them by itself.
    note("partition", process);
    if (kind == 4) cluster_.network().partition(process.name(), cluster_.coordinator().name());
    for (const auto& host : cluster_.metas())
      cluster_.network().partition(process.name(), host.process->name());
    for (const auto& host : cluster_.servers())
      cluster_.network().partition(process.name(), host.process->name());
  }
}

void Faults::cut_power(Cluster::StorageHost& host) {
  note("power cut", *host.process);
  host.process->crash();
  host.disk->power_cut(random_.next());
  host.index->power_cut(random_.next());
}

void Faults::cut_power(Cluster::MetaHost& host) {
  note("power cut", *host.process);
  host.process->crash();
  host.store->memory.power_cut(random_.next());
}

void Faults::destroy() {
  Cluster::StorageHost& storage = cluster_.servers()[random_.below(cluster_.servers().size())];
  Cluster::MetaHost& meta = cluster_.metas()[random_.below(cluster_.metas().size())];
  switch (random_.below(8)) {
    case 0:
    case 1:
      cut_power(storage);
      break;
    case 2:
      cut_power(meta);
      break;
    case 3:
      note("wipe", *storage.process);
      storage.process->crash();
      storage = {.process = storage.process};
      break;
    case 4:
      note("wipe", *meta.process);
      meta.process->crash();
      meta = {.process = meta.process};
      break;
    case 5:
      return break_drive(storage);
    case 6:
      return corrupt(storage);
    default:
      return lose_for_good(storage);
  }
  if (random_.chance(0.5)) wait(longest_fault);
}

void Faults::break_drive(Cluster::StorageHost& host) {
  note("break the drive of", *host.process);
  const auto broken = static_cast<FakeDisk::Call>(random_.below(3));
  host.disk->before_call([broken](FakeDisk::Call call) {
    return call == broken ? fail(EIO, "the drive is broken") : Status();
  });
  wait(longest_fault);
  host.disk->before_call(nullptr);
  cut_power(host);
}

void Faults::corrupt(Cluster::StorageHost& host) {
  note("corrupt blocks of", *host.process);
  const uint64_t version = cluster_.map().version();
  for (int i = 0; i < 20; ++i) {
    const std::string bytes = jobs_.some_bytes();
    if (const auto offset = bytes.empty() ? std::nullopt : host.disk->find(bytes))
      host.disk->flip_byte(*offset);
  }
  wait(2s);
  Result<size_t> scrubbed = scrub();
  // A failed transfer may have left the good copy behind. It must do once it is back.
  if (!scrubbed && cluster_.map().version() > version && recover()) scrubbed = scrub();
  EXPECT_TRUE(scrubbed) << scrubbed.error().message();
  // Until the corrupt blocks that have been replaced are no longer an undo away.
  jobs_.run_for(4s);
}

void Faults::lose_for_good(Cluster::StorageHost& host) {
  note("lose", *host.process);
  host.process->crash();
  jobs_.run_for(cluster_.settings().rebuild_after + (2 * cluster_.settings().failure_timeout));
}

Result<size_t> Faults::scrub() {
  return admin_.run(scrub_all(&admin_.client().cluster, cluster_.map().message()));
}

bool Faults::recover() {
  log::info("at {:.3f}, the faults end",
            in_seconds(cluster_.simulation().now().time_since_epoch()));
  cluster_.network().heal();
  cluster_.network().faults() = {};
  for (Process* process : std::exchange(paused_, {})) process->resume();

  // Long enough that whatever was under way has shown in the map.
  int in_a_row = 0;
  for (const Instant end = cluster_.simulation().now() + 1min;
       in_a_row < 3 && cluster_.simulation().now() < end;) {
    cluster_.restart();
    jobs_.run_for(700ms);
    in_a_row = is_in_sync(cluster_.map()) ? in_a_row + 1 : 0;
  }
  return in_a_row == 3;
}

void Faults::cut_storage_power() {
  for (Cluster::StorageHost& host : cluster_.servers()) cut_power(host);
}

void Faults::cut_all_power() {
  cut_storage_power();
  for (Cluster::MetaHost& host : cluster_.metas()) cut_power(host);
  cluster_.cut_all_power();
}

std::vector<std::string> compare_copies(Cluster& cluster) {
  std::vector<std::string> problems;
  const ClusterMap map = cluster.map();
  for (const auto& group : map.message().groups()) {
    const auto primary = chunks_of(*cluster.servers()[group.copies().members(0)].index, group.id());
    for (uint32_t target = 0; target < cluster.servers().size(); ++target) {
      const auto chunks = chunks_of(*cluster.servers()[target].index, group.id());
      if (lists(group.copies().members(), target) ? chunks == primary : chunks.empty()) continue;
      problems.push_back(
          fmt::format("target {} has the wrong chunks of group {}", target, group.id()));
    }
  }
  for (const Cluster::StorageHost& host : cluster.servers()) {
    if (leaked_blocks(*host.index) != 0)
      problems.push_back(host.process->name() + " has leaked blocks");
  }
  for (const auto& shard : map.message().shards()) {
    const Records primary = shared_records(*cluster.metas()[shard.copies().members(0)].store);
    for (const uint32_t member : shard.copies().members()) {
      if (shared_records(*cluster.metas()[member].store) == primary) continue;
      problems.push_back(
          fmt::format("meta {} differs from the primary of shard {}", member, shard.id()));
    }
  }
  return problems;
}

}  // namespace weft::sim
