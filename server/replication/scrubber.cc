#include "server/replication/scrubber.h"

#include "common/metrics/incidents.h"
#include "common/runtime/fault_points.h"
#include "common/runtime/log.h"

namespace weft {
namespace {

using Turn = Roster::Turn;

constexpr size_t chunks_per_request = 16;

void add_finding(pb::ScrubReply& reply, ChunkKey key, TargetId target, uint32_t first_block,
                 size_t blocks, bool repaired) {
  pb::ScrubReply::Finding& finding = *reply.add_findings();
  finding.set_data_id(raw(key.data.id));
  finding.set_offset((key.index * chunk_size) + (first_block * block_size));
  finding.set_blocks(blocks);
  finding.set_target(raw(target));
  finding.set_repaired(repaired);
}

Task<Status> scrub_follower(Roster& roster, Copier& copier, const Turn& turn, TargetId follower,
                            const Copier::Loaded& loaded, pb::ScrubReply& reply) {
  const ChunkKey key = loaded.image.key;
  pb::PlaceRequest request;
  request.set_data_id(raw(key.data.id));
  request.set_chunk(key.index);
  // Until the members have been compared, differing is no fault, and the healer sees to it.
  const bool should_be_equal = roster.cluster().map().copies_of(turn.group)->compared();
  WEFT_CO_ASSIGN(const auto check,
                 co_await roster.call(turn, follower, method::check_chunk, std::move(request)));
  reply.set_checked_bytes(reply.checked_bytes() + check.checked_bytes());
  WEFT_CO_ASSIGN(const DataState* state, turn.store->index().data(key.data));
  if (state->deleted) co_return {};
  WEFT_CO_ASSIGN(const Chunk* ours, turn.store->index().chunk(key));
  const auto& corrupt = check.corrupt_blocks();
  if (corrupt.empty() && (!should_be_equal || check.digest() == ours->digest(key.index)))
    co_return {};

  metrics::count(metrics::Incident::corrupt_data);
  log::warning("target {} has a bad copy of chunk {} of data {:#x}", raw(follower), key.index,
               raw(key.data.id));
  const auto beyond_us = [&loaded](uint32_t block) { return loaded.is_corrupt.contains(block); };
  if (corrupt.empty() || !std::ranges::all_of(corrupt, beyond_us)) {
    reached(FaultPoint::follower_block_mended);
    Marks marks;
    WEFT_CO_TRY(co_await copier.send(turn, follower, loaded.image, loaded.buffer.get(), marks));
  }
  if (corrupt.empty()) {
    add_finding(reply, key, follower, 0, loaded.image.checksums.size(), true);
  } else {
    add_finding(reply, key, follower, corrupt[0], corrupt.size(),
                std::ranges::none_of(corrupt, beyond_us));
  }
  co_return {};
}

Task<Status> scrub_chunk(Roster& roster, Copier& copier, const Turn& turn, ChunkKey key,
                         pb::ScrubReply& reply) {
  Copier::Lock lock(copier, key.data, {.first = key.index, .end = key.index + 1});
  co_await lock.granted();
  const auto loaded = co_await copier.load(turn, key);
  if (loaded.failed_with(ESTALE)) co_return {};
  if (!loaded) co_return fail(loaded.error());
  reply.set_checked_bytes(reply.checked_bytes() + (loaded->image.checksums.size() * block_size));
  if (!loaded->was_corrupt.empty()) {
    const auto& worst = loaded->is_corrupt.empty() ? loaded->was_corrupt : loaded->is_corrupt;
    add_finding(reply, key, turn.target, worst.begin()->first, worst.size(),
                loaded->is_corrupt.empty());
  }
  for (const TargetId follower : turn.followers) {
    WEFT_CO_TRY(co_await scrub_follower(roster, copier, turn, follower, *loaded, reply));
  }
  co_return {};
}

Task<Result<pb::ScrubReply>> scrub_some(Roster& roster, Copier& copier, const Turn& turn,
                                        const pb::ScrubRequest& request) {
  const ChunkKey from{.data = {turn.group, DataId{request.data_id()}}, .index = request.chunk()};

  pb::ScrubReply reply;
  std::vector<ChunkKey> keys;
  if (request.only()) {
    keys.push_back(from);
  } else {
    WEFT_CO_TRY(turn.store->index().scan_chunks(from, [&](ChunkKey key, const Chunk&) {
      reply.set_more(keys.size() == chunks_per_request);
      reply.set_data_id(raw(key.data.id));
      reply.set_chunk(key.index);
      if (!reply.more()) keys.push_back(key);
      return !reply.more();
    }));
  }
  for (const ChunkKey key : keys) {
    const uint64_t before = reply.checked_bytes();
    WEFT_CO_TRY(co_await scrub_chunk(roster, copier, turn, key, reply));
    if (request.only()) break;  // A reader waits for this one.
    const uint64_t each = (reply.checked_bytes() - before) / (turn.followers.size() + 1);
    co_await roster.schedulers().pay_for_upkeep(turn.target, each);
    if (!turn.is_current()) co_return fail(EREMCHG);  // The next epoch's writes wait for our turn.
  }
  // What it calls repaired stays so.
  if (std::ranges::any_of(reply.findings(), &pb::ScrubReply::Finding::repaired)) {
    WEFT_CO_TRY(co_await turn.store->sync());
    pb::FollowRequest sync;
    sync.set_sync(true);
    for (const TargetId follower : turn.followers)
      WEFT_CO_TRY(co_await roster.call(turn, follower, method::follow_group, sync));
  }
  co_return reply;
}

}  // namespace

Task<Result<pb::ScrubReply>> scrub(Roster* roster, Copier* copier, Caller /*caller*/,
                                   pb::ScrubRequest request) {
  if (request.chunk() >= max_file_size / chunk_size)
    co_return fail(EFBIG, "a scrub starts past the largest file");
  WEFT_CO_ASSIGN(const Turn turn,
                 co_await roster->lead(GroupId{request.group()}, request.map_version()));
  auto reply = co_await scrub_some(*roster, *copier, turn, request);
  // A damaged record is mended only by leaving the group, and being healed by another member.
  const auto is_here = [&turn](DataKey data) { return data.group == turn.group; };
  if (reply.failed_with(EIO) && std::ranges::any_of(turn.store->index().damaged(), is_here) &&
      roster->cluster().map().copies_of(turn.group)->members_size() > 1) {
    co_return roster->drop(turn, turn.target, reply.error());
  }
  co_return reply;
}

}  // namespace weft
