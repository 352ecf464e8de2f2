#include "meta/quota/limits.h"

#include "common/kv/numbered.h"
#include "common/proto/quota_methods.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr Duration exchange_interval = 1s;
constexpr Duration exchange_timeout = 3s;
constexpr Duration retry_interval = 250ms;

// A close does not wait longer for the registry. It is the next write that then has to.
constexpr Duration publish_patience = 1s;

}  // namespace

pb::Standing Limits::View::standing(AccountId account) const {
  pb::Standing standing;
  standing.set_account(raw(account));
  *standing.mutable_limit() = limit;
  *standing.mutable_used() = elsewhere;
  add_to(*standing.mutable_used(), share);
  return standing;
}

bool Limits::View::has_all_files() const {
  return limit.files() > 0 && elsewhere.files() + share.files() >= limit.files();
}

// We store which accounts have limits, so that only those depend on the registry after a restart.
Status Limits::recover() {
  WEFT_TRY(scan_numbered_keys<1>(store_.records(), make_key(key::limited_tag), "",
                                 [this](std::string_view key, std::string_view /*value*/) {
                                   untold_.insert(AccountId{key_number(key, 0)});
                                   return true;
                                 }));
  for (const AccountId account : untold_) {
    WEFT_ASSIGN(views_[account].share, store_.share(account));
  }
  WEFT_ASSIGN(const auto informed, store_.records().get(make_key(key::informed_tag)));
  informed_ = informed.has_value();
  store_.on_share(std::bind_front(&Limits::note_share, this));
  return {};
}

pb::Amount Limits::slack(const View& view) const {
  const uint32_t shards = std::max(cluster_.map().shard_count(), 1U);
  const pb::Amount& limit = view.limit;
  pb::Amount slack;
  slack.set_bytes(limit.bytes() == 0 ? UINT64_MAX : byte_step(limit.bytes()) / shards);
  slack.set_files(limit.files() == 0 ? UINT64_MAX : (file_step(limit.files()) / shards) + 1);
  return slack;
}

bool Limits::is_outgrown(AccountId account) const {
  const auto found = views_.find(account);
  if (found == views_.end()) return false;
  const View& view = found->second;
  return !view.told || room_under(view.share.bytes(), view.told->bytes()) >= slack(view).bytes();
}

void Limits::note_share(AccountId account, const pb::Amount& share) {
  const auto found = views_.find(account);
  if (found == views_.end()) return;
  View& view = found->second;
  view.share = share;
  untold_.insert(account);
  const pb::Amount most = slack(view);
  if (view.told && (room_under(share.bytes(), view.told->bytes()) > most.bytes() / 2 ||
                    room_under(share.files(), view.told->files()) > most.files() / 2)) {
    hurry();
  }
}

void Limits::hurry() {
  hurried_ = true;
  wanted_.wake_all();
}

Task<Status> Limits::admit(const pb::Inode* inode, Instant deadline) {
  // Every file of this shard is born here, so no write can come before this has passed.
  if (!informed_) WEFT_CO_TRY(co_await catch_up(deadline));
  if (views_.empty()) co_return {};
  for (const AccountId account : accounts_of(*inode)) {
    auto found = views_.find(account);
    if (found == views_.end()) continue;
    // Nobody is refused by an old view: files may have gone since, or the limit.
    if (const View& old = found->second;
        !old.told || old.admitted >= slack(old).files() || old.has_all_files()) {
      untold_.insert(account);
      WEFT_CO_TRY(co_await catch_up(deadline));
      found = views_.find(account);
      if (found == views_.end()) continue;
    }
    View& view = found->second;
    if (view.has_all_files()) {
      co_return fail(EDQUOT, "{} is at its limit of {} files", name_of(account),
                     view.limit.files());
    }
    untold_.insert(account);
    if (++view.admitted > slack(view).files() / 2) hurry();
  }
  co_return {};
}

Limits::Standings Limits::standings_of(const pb::Inode& inode) const {
  Standings standings;
  if (views_.empty()) return standings;
  for (const AccountId account : accounts_of(inode)) {
    const auto found = views_.find(account);
    if (found == views_.end()) continue;
    const View& view = found->second;
    if (view.told && view.limit.bytes() == 0) continue;
    pb::Standing& standing = *standings.Add() = view.standing(account);
    if (is_outgrown(account)) *standing.mutable_used() = view.limit;
  }
  return standings;
}

Task<Limits::Standings> Limits::renewed_standings_of(InodeId id) {
  if (views_.empty()) co_return {};
  const Result<pb::Inode> inode = store_.inode(id);
  if (!inode) co_return {};
  if (std::ranges::any_of(accounts_of(*inode), std::bind_front(&Limits::is_outgrown, this))) {
    std::ignore = co_await catch_up(now() + publish_patience);
  }
  co_return standings_of(*inode);
}

Task<Result<pb::Standing>> Limits::current_standing(AccountId account, Instant deadline) {
  WEFT_CO_TRY(co_await catch_up(deadline));
  const auto found = views_.find(account);
  co_return (found == views_.end() ? View() : found->second).standing(account);
}

// Waits for a round that begins after the call. Callers share it.
Task<Status> Limits::catch_up(Instant deadline) {
  const uint64_t round = rounds_begun_ + 1;
  hurry();
  while (last_good_round_ < round) {
    if (!co_await round_ended_.wait_until(deadline)) {
      co_return fail(ETIMEDOUT, "shard {} needs shard {} to check a quota: {}", raw(store_.shard()),
                     raw(registry_shard), trouble_.message());
    }
  }
  co_return {};
}

Task<> Limits::keep_exchanging() {
  while (true) {
    hurried_ = false;
    const uint64_t round = ++rounds_begun_;
    std::set<AccountId> left = std::exchange(untold_, {});
    if (const Status exchanged = co_await exchange(&left); !exchanged) {
      trouble_ = exchanged.error();
      epoch_ = 0;  // The registry may have any of what we sent, so it is told all again.
      co_await sleep_for(retry_interval);
      continue;
    }
    last_good_round_ = round;
    round_ended_.wake_all();
    if (!hurried_) co_await wanted_.wait_until(now() + exchange_interval);
  }
}

Task<Status> Limits::exchange(std::set<AccountId>* left) {
  for (bool more = true; more || !left->empty();) {
    pb::ExchangeRequest request;
    request.set_shard(raw(store_.shard()));
    request.set_epoch(epoch_);
    request.set_stamp(stamp_);
    std::map<AccountId, View> sent;
    while (!left->empty() && std::cmp_less(sent.size(), Registry::page_size)) {
      const auto found = views_.find(left->extract(left->begin()).value());
      if (found == views_.end()) continue;
      sent.insert(*found);
      (*request.mutable_shares())[raw(found->first)] = found->second.share;
    }
    Task<Result<pb::ExchangeReply>> call =
        store_.shard() == registry_shard
            ? registry_.exchange({}, std::move(request))
            : cluster_.call(method::exchange_shares, registry_shard, std::move(request),
                            {.timeout = exchange_timeout});
    WEFT_CO_ASSIGN(const pb::ExchangeReply reply, co_await call);
    for (const auto& [account, then] : sent) {
      View& view = views_.at(account);
      view.told = then.share;
      view.admitted -= then.admitted;
    }
    WEFT_CO_TRY(learn(reply, *left));
    more = reply.more();
  }
  co_return {};
}

// Adds to `left` the accounts of which the registry may lack our share.
Status Limits::learn(const pb::ExchangeReply& reply, std::set<AccountId>& left) {
  Batch batch;
  for (const pb::Standing& standing : reply.standings()) {
    const AccountId account{standing.account()};
    if (!is_limit(standing.limit())) {
      if (views_.erase(account) > 0) batch.erase(make_key(key::limited_tag, account));
      continue;
    }
    if (!views_.contains(account)) {
      WEFT_ASSIGN(views_[account].share, store_.share(account));
      batch.put(make_key(key::limited_tag, account), "");
      left.insert(account);
    }
    View& view = views_.at(account);
    view.limit = standing.limit();
    view.elsewhere = standing.used();
  }
  if (std::exchange(epoch_, reply.epoch()) != reply.epoch()) {
    for (const auto& [account, view] : views_) left.insert(account);
  }
  stamp_ = reply.stamp();
  if (!informed_ && !reply.more()) batch.put(make_key(key::informed_tag), "");
  if (!batch.changes.empty()) WEFT_TRY(store_.append(std::move(batch)));
  informed_ |= !reply.more();
  return {};
}

}  // namespace weft::meta
