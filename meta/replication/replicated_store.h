#pragma once

#include <deque>

#include "common/config/settings.h"
#include "meta/replication/copy.h"

namespace weft::meta {

// A primary's store, whose batches go to its followers in order. Writing waits for nobody; whatever
// could reveal a write waits for confirmed() or sync(). Those never end once another server leads.
class ReplicatedStore final : public KvStore {
 public:
  ReplicatedStore(Copy& copy, const Settings& settings) : copy_(copy), settings_(settings) {}

  Status start();
  void note_map();

  Result<std::optional<std::string>> get(std::string_view key) override {
    auto value = copy_.store.get(key);
    if (!value) return fail(copy_.watch(fail(value.error())).error());
    return value;
  }
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    return copy_.watch(copy_.store.scan(prefix, from, visit));
  }
  Status check_room(uint64_t reserve_bytes) override {
    return copy_.store.check_room(reserve_bytes);
  }
  Result<std::unique_ptr<KvStore>> snapshot() override { return copy_.store.snapshot(); }
  Status write(const Batch& batch) override;
  Task<Status> sync() override;

  // Until every follower has each batch so far, and has vouched that we still led at the call.
  Task<> confirmed();

 private:
  struct Entry {
    pb::LogPosition before;
    std::string round;
  };

  // For one epoch. Its counts are of our batches.
  struct Follower {
    uint32_t holder = 0;
    uint64_t epoch = 0;
    bool joining = false;
    uint64_t confirmed = 0;
    uint64_t synced = 0;
    Instant vouched_until{};
    bool asked = false;  // For its word.
    bool equal = false;
    std::optional<std::string> uncompared = std::nullopt;  // The first such key.
    std::optional<pb::KeyRange> differing = std::nullopt;
  };
  using FollowerRef = std::shared_ptr<Follower>;

  [[nodiscard]] bool is_current(const Follower& follower) const {
    return follower.epoch == epoch_ && !broken_;
  }
  [[nodiscard]] uint64_t trimmed() const { return written_ - log_.size(); }

  Task<> keep_feeding(FollowerRef follower);
  Task<Status> attach(Follower& follower);
  Task<Status> feed(Follower& follower);
  Task<Result<pb::FollowShardReply>> send(Follower& follower, std::string round);
  Task<Result<pb::FollowShardReply>> call(
      const Follower& follower, const Method<pb::FollowShardRequest, pb::FollowShardReply>& method,
      pb::FollowShardRequest request);
  Task<Status> sync_follower(FollowerRef follower, uint64_t count);
  void drop(const Follower& follower, const Error& why);

  Task<> keep_healing();
  Task<std::optional<pb::CopiesEdit>> next_edit();

  Copy& copy_;
  Settings settings_;
  const uint64_t self_ = random_u64() | 1;
  pb::LogPosition position_;
  uint64_t written_ = 1;   // What the store held at the start counts as one batch.
  std::deque<Entry> log_;  // The latest, which some follower may lack.

  uint64_t epoch_ = 0;
  std::optional<uint32_t> broken_;  // By this follower. Nothing is confirmed until the next epoch.
  Instant probation_end_;
  std::vector<FollowerRef> followers_;
  WaitQueue work_;
  WaitQueue progress_;
  WaitQueue healing_;
};

}  // namespace weft::meta
