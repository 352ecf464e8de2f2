#include "meta/etcd/etcd_map_store.h"

#include <set>

#include <fmt/ranges.h>

#include "common/runtime/log.h"
#include "common/runtime/units.h"
#include "meta/etcd/patch.h"

namespace weft {
namespace {

// A dead coordinator is replaced after the lease, half a second for etcd to notice, and a poll.
constexpr std::chrono::seconds lease_ttl = 3s;
constexpr Duration renew_interval = 500ms;
constexpr Duration poll_interval = 500ms;
constexpr Duration retry_interval = 100ms;
constexpr Duration complaint_interval = 1min;

// For clocks that run at different rates. An etcd with slow elections grants longer leases.
constexpr Duration lease_margin = 500ms;
constexpr int64_t longest_ttl_s = 60;

constexpr size_t piece_size = 512 * kib;   // etcd takes requests of up to 1.5 MiB.
constexpr size_t max_map_size = 64 * mib;  // No node would fetch more.

// A coordinator that takes over reads them one by one.
constexpr uint64_t max_patches = 64;

// etcd keeps every revision until it is told otherwise, and stops at 2 GiB.
constexpr uint64_t max_history_bytes = 16 * mib;
constexpr uint64_t revision_overhead = kib;

// For a save, a renewal, and a compaction or a resignation.
constexpr size_t threads = 3;

}  // namespace

Result<std::unique_ptr<EtcdMapStore>> EtcdMapStore::open(EventLoop& loop,
                                                         std::vector<std::string> endpoints,
                                                         etcd::Tls tls, std::string_view cluster,
                                                         std::string name) {
  WEFT_ASSIGN(auto gateway,
              etcd::Gateway::open(loop, std::move(endpoints), std::move(tls), threads));
  return std::unique_ptr<EtcdMapStore>(
      new EtcdMapStore(std::move(gateway), fmt::format("/weft/{}/", cluster), std::move(name)));
}

Task<Result<pb::ClusterMap>> EtcdMapStore::take_charge() {
  loaded_ = false;
  while (true) {
    auto map = co_await try_to_take_charge();
    // Apart from etcd's own trouble, which each renewal that succeeds would clear.
    const bool damaged = map.failed_with(EBADMSG) && fence_ != 0;
    const std::string why = damaged ? map.error().message() : "";
    if (std::exchange(unreadable_, why) != why && damaged) log::warning("{}", why);
    note(map || damaged ? Status() : fail(map.error()));
    if (map && *map) {
      loaded_ = true;
      co_return std::move(**map);
    }
    co_await sleep_for(map || damaged ? poll_interval : retry_interval);
  }
}

// A fence that we still have is as good as a new one: any save that failed has given it up.
Task<Result<std::optional<pb::ClusterMap>>> EtcdMapStore::try_to_take_charge() {
  if (fence_ == 0) {
    WEFT_CO_ASSIGN(const bool claimed, co_await claim());
    if (!claimed) co_return std::nullopt;
    spawn(keep_renewing(fence_));
  }
  WEFT_CO_TRY(co_await renew(fence_));
  WEFT_CO_ASSIGN(pb::ClusterMap map, co_await load());
  co_return map;
}

// Our own key is written again too, which fences a save of ours that is still on its way.
Task<Result<bool>> EtcdMapStore::claim() {
  WEFT_CO_ASSIGN(const auto found, co_await gateway_->call(etcd::get(leader_key())));
  const std::optional<etcd::Reply::Entry>& leader = found.entry;
  if (leader && leader->lease == 0) {
    co_return fail(EBADMSG, "{} in etcd has no lease, so it never ends; delete it", leader_key());
  }
  if (resigned_ || (leader && leader->lease != lease_)) co_return false;

  if (lease_ != 0) {
    WEFT_CO_ASSIGN(const auto renewed, co_await gateway_->call(etcd::renew(lease_)));
    if (renewed.ttl_s <= 0) lease_ = 0;
  }
  if (lease_ == 0) {
    WEFT_CO_ASSIGN(const auto granted, co_await gateway_->call(etcd::grant(lease_ttl)));
    if (granted.lease == 0) co_return fail(EBADMSG, "etcd grants no lease");
    lease_ = granted.lease;
  }
  if (resigned_) co_return false;

  etcd::Transaction claim(leader_key(), leader ? leader->revision : 0);
  claim.put(leader_key(), name_, lease_);
  WEFT_CO_ASSIGN(const auto claimed, co_await gateway_->call(claim.request()));
  if (!claimed.succeeded || resigned_) co_return false;
  fence_ = claimed.revision;
  safe_until_ = {};
  co_return true;
}

// etcd's leader renews leases without asking the other members, even one that was frozen and has
// been replaced. So a renewal counts only if a linearizable read then finds the same Raft term. Any
// later leader starts every lease afresh.
Task<Status> EtcdMapStore::renew(int64_t fence) {
  const Instant sent = now();
  WEFT_CO_ASSIGN(const auto renewed, co_await gateway_->call(etcd::renew(lease_)));
  WEFT_CO_ASSIGN(const auto found, co_await gateway_->call(etcd::get(leader_key())));
  if (fence != fence_) co_return {};
  if (renewed.ttl_s <= 0 || !found.entry || found.entry->revision != fence) {
    fence_ = 0;
    co_return fail(ESTALE, "the lease in etcd has ended");
  }
  if (renewed.term != found.term) co_return fail(EAGAIN, "etcd has just changed its leader");
  safe_until_ = sent + std::chrono::seconds(std::min(renewed.ttl_s, longest_ttl_s)) - lease_margin;
  co_return {};
}

Task<> EtcdMapStore::keep_renewing(int64_t fence) {
  co_await sleep_for(renew_interval);
  while (fence == fence_) {
    const Status renewed = co_await renew(fence);
    if (renewed.failed_with(ESTALE)) {
      log::warning("no longer in charge: {}", renewed.error().cause);
    } else {
      note(renewed);
    }
    co_await sleep_for(renewed ? renew_interval : retry_interval);
  }
}

Task<> EtcdMapStore::resign() {
  resigned_ = true;
  fence_ = 0;
  for (size_t tried = 0; lease_ != 0 && tried < gateway_->members(); ++tried) {
    const auto revoked = co_await gateway_->call(etcd::revoke(lease_));
    if (revoked) break;
  }
}

void EtcdMapStore::note(const Status& attempt) {
  if (attempt) {
    if (std::exchange(next_complaint_, {}) != Instant()) log::info("etcd serves again");
    failures_.clear();
    return;
  }
  failures_.push_back(attempt.error().message());
  if (failures_.size() > gateway_->members()) failures_.pop_front();
  if (const std::string text = trouble(); !text.empty() && now() >= next_complaint_) {
    log::warning("{}", text);
    next_complaint_ = now() + complaint_interval;
  }
}

std::string EtcdMapStore::trouble() const {
  if (failures_.size() < gateway_->members()) return unreadable_;
  return fmt::to_string(fmt::join(std::set(failures_.begin(), failures_.end()), "; "));
}

std::string EtcdMapStore::describe_loss(std::string_view /*dir*/, std::string_view map) const {
  return fmt::format(
      "etcd does not hold {}, under {}; name the right etcd in the config or put its data back, "
      "and restart the coordinators",
      map, prefix_);
}

Task<Result<pb::ClusterMap>> EtcdMapStore::load() {
  pb::ClusterMap map;
  WEFT_CO_ASSIGN(const auto found, co_await commit(fenced().get(head_key())));
  head_revision_ = found.entry ? found.entry->revision : 0;
  if (!found.entry) {
    head_ = {};
    stored_.clear();
    map.set_id(std::max<uint64_t>(random_u64(), 1));
    WEFT_CO_TRY(co_await save(map));
    co_return map;
  }
  const Result<etcd::MapHead> head = etcd::MapHead::parse(found.entry->value);
  if (!head) co_return unreadable(head.error().cause);
  if (head->size > max_map_size) co_return unreadable("it is too large");
  head_ = *head;

  WEFT_CO_ASSIGN(stored_, co_await read_slot());
  if (!map.ParseFromString(stored_) || map.id() == 0) co_return unreadable("it is malformed");
  if (!is_whole(map)) co_return unreadable("it has a group or a shard that nobody holds");
  co_return map;
}

Task<Result<std::string>> EtcdMapStore::read_slot() {
  std::string bytes;
  while (bytes.size() < head_.size) {
    WEFT_CO_ASSIGN(const auto piece,
                   co_await commit(fenced().get(piece_key(head_.slot, bytes.size()))));
    const size_t size = std::min<size_t>(piece_size, head_.size - bytes.size());
    if (!piece.entry || piece.entry->value.size() != size) {
      co_return unreadable("a piece is missing, or has another size");
    }
    bytes += piece.entry->value;
  }
  for (uint64_t index = 0; index < head_.patches; ++index) {
    WEFT_CO_ASSIGN(const auto patch, co_await commit(fenced().get(patch_key(index))));
    if (!patch.entry) co_return unreadable("a patch is missing");
    Result<std::string> patched = etcd::apply_patch(bytes, patch.entry->value, max_map_size);
    if (!patched) co_return unreadable(patched.error().cause);
    bytes = *std::move(patched);
  }
  co_return bytes;
}

Task<Status> EtcdMapStore::save(const pb::ClusterMap& map) {
  if (map.ByteSizeLong() > max_map_size) {
    co_return fail(EFBIG, "it would be larger than {} MiB", max_map_size / mib);
  }
  std::string bytes = map.SerializeAsString();
  const std::string patch = etcd::make_patch(stored_, bytes);
  const bool appends =
      head_.patches < max_patches && patch.size() < std::min(bytes.size(), piece_size);
  const Status written = co_await (appends ? append(patch) : rewrite(bytes));
  if (written) {
    stored_ = std::move(bytes);
  } else {
    fence_ = 0;  // Only reading the map under a new fence can tell what came of it.
  }
  co_return written;
}

Task<Status> EtcdMapStore::append(std::string_view patch) {
  etcd::Transaction step = save_step();
  step.put(patch_key(head_.patches), patch);
  etcd::MapHead next = head_;
  ++next.patches;
  return switch_head(std::move(step), next, patch.size());
}

Task<Status> EtcdMapStore::rewrite(std::string_view bytes) {
  const etcd::MapHead next{.slot = 1 - head_.slot, .size = bytes.size()};
  for (size_t offset = 0;; offset += piece_size) {
    etcd::Transaction step = save_step();
    step.put(piece_key(next.slot, offset), bytes.substr(offset, piece_size));
    if (offset + piece_size >= bytes.size()) {
      step.erase_below(slot_key(head_.slot));
      co_return co_await switch_head(std::move(step), next, bytes.size());
    }
    WEFT_CO_TRY(co_await commit(std::move(step)));
  }
}

// The last step of a save, which takes effect with it.
Task<Status> EtcdMapStore::switch_head(etcd::Transaction step, etcd::MapHead next,
                                       size_t saved_bytes) {
  const uint64_t history = head_.history_bytes + saved_bytes + revision_overhead;
  const bool compacts = history >= max_history_bytes;
  next.history_bytes = compacts ? 0 : history;
  step.put(head_key(), next.text());
  WEFT_CO_ASSIGN(const auto done, co_await commit(std::move(step)));
  head_ = next;
  head_revision_ = done.revision;
  if (compacts) spawn(compact(done.revision));
  co_return {};
}

// The next one makes up for a failure.
Task<> EtcdMapStore::compact(int64_t revision) {
  if (const auto done = co_await gateway_->call(etcd::compact(revision)); !done) {
    log::warning("cannot compact the history: {}", done.error().message());
  }
}

Task<Result<etcd::Reply>> EtcdMapStore::commit(etcd::Transaction transaction) {
  WEFT_CO_ASSIGN(etcd::Reply reply, co_await gateway_->call(transaction.request()));
  if (!reply.succeeded) co_return fail(ESTALE, "the lease in etcd has ended");
  co_return reply;
}

// No key has the revision -1, while 0 would match an absent one.
etcd::Transaction EtcdMapStore::fenced() const { return {leader_key(), fence_ == 0 ? -1 : fence_}; }

// libcurl sends a request again if its connection dies. A copy that comes late must do nothing.
etcd::Transaction EtcdMapStore::save_step() const {
  return fenced().and_if(head_key(), head_revision_);
}

std::string EtcdMapStore::slot_key(uint64_t slot) const {
  return fmt::format("{}slot/{}", prefix_, slot);
}

std::string EtcdMapStore::piece_key(uint64_t slot, uint64_t offset) const {
  return fmt::format("{}/{}", slot_key(slot), offset / piece_size);
}

std::string EtcdMapStore::patch_key(uint64_t index) const {
  return fmt::format("{}/patch/{}", slot_key(head_.slot), index);
}

Failure EtcdMapStore::unreadable(std::string_view why) const {
  return fail(EBADMSG, "cannot read the cluster map at {} in etcd: {}", head_key(), why);
}

}  // namespace weft
