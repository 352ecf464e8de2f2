#pragma once

#include <map>
#include <set>

#include "common/cluster/cluster_view.h"
#include "meta/quota/registry.h"

namespace weft::meta {

// One shard's view of the accounts that have limits: its own share exactly, and the others' as the
// registry last gave them. It exchanges shares with the registry every second, and whenever it has
// used half of its part of a step. Once it has used all of that, it finds no room until it has.
class Limits : Pinned {
 public:
  using Standings = google::protobuf::RepeatedPtrField<pb::Standing>;

  Limits(Store& store, ClusterView& cluster, Registry& registry)
      : store_(store), cluster_(cluster), registry_(registry) {}

  Status recover();
  void start() { spawn(keep_exchanging()); }

  // Fails with EDQUOT if one of the new inode's accounts has all the files that it may.
  Task<Status> admit(const pb::Inode* inode, Instant deadline);

  // For a writer of the inode. Of an account whose view is too old, it says that it is full.
  [[nodiscard]] Standings standings_of(const pb::Inode& inode) const;

  // The same, but it waits a little for views that are too old.
  Task<Standings> renewed_standings_of(InodeId id);

  Task<Result<pb::Standing>> current_standing(AccountId account, Instant deadline);

 private:
  struct View {
    pb::Amount limit;
    pb::Amount elsewhere;
    pb::Amount share;
    std::optional<pb::Amount> told;  // The share that the registry has, once it has one from us.
    uint64_t admitted = 0;           // Files since then. A directory may be another shard's.

    [[nodiscard]] pb::Standing standing(AccountId account) const;
    [[nodiscard]] bool has_all_files() const;
  };

  [[nodiscard]] pb::Amount slack(const View& view) const;
  [[nodiscard]] bool is_outgrown(AccountId account) const;
  void note_share(AccountId account, const pb::Amount& share);
  void hurry();

  Task<Status> catch_up(Instant deadline);
  Task<> keep_exchanging();
  Task<Status> exchange(std::set<AccountId>* left);
  Status learn(const pb::ExchangeReply& reply, std::set<AccountId>& left);

  Store& store_;
  ClusterView& cluster_;
  Registry& registry_;
  std::map<AccountId, View> views_;
  std::set<AccountId> untold_;
  uint64_t epoch_ = 0;
  uint64_t stamp_ = 0;

  uint64_t rounds_begun_ = 0;
  uint64_t last_good_round_ = 0;
  bool hurried_ = false;
  bool informed_ = false;  // Until the registry has first answered, any account may have a limit.
  Error trouble_{.code = ETIMEDOUT, .cause = "it does not answer"};
  WaitQueue wanted_;
  WaitQueue round_ended_;
};

}  // namespace weft::meta
