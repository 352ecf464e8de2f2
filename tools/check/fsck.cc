#include "tools/check/fsck.h"

#include <sys/stat.h>

#include "common/kv/record.h"
#include "common/layout/layout.h"
#include "meta/admin_methods.h"
#include "meta/peer_methods.h"
#include "meta/store/keys.h"
#include "tools/check/data_check.h"
#include "tools/check/name_check.h"
#include "tools/check/paths.h"
#include "tools/check/quota_check.h"

namespace weft::check {
namespace {

namespace key = meta::key;

// One repair can uncover the need for another, but not for long.
constexpr int max_repair_rounds = 4;

// A transaction may wait for leases to lapse on one shard after another, and then for a fail-over.
constexpr Duration transaction_patience = 20s;
constexpr Duration transaction_poll = 100ms;
constexpr const char* lost_and_found = "lost+found";

// One check of one snapshot.
class Check : Pinned {
 public:
  Check(Snapshot& snapshot, Report& report)
      : snapshot_(snapshot),
        report_(report),
        names_(snapshot.shards().size(), report.findings),
        quotas_(report.findings),
        data_(snapshot.cluster(), report.findings) {}

  Task<Status> run() {
    const Instant since = now();
    for (const char tag :
         {key::inode_tag, key::head_tag, key::orphan_tag, key::garbage_tag, key::migration_tag,
          key::unused_tag, key::share_tag, key::partition_tag, key::entry_tag}) {
      for (const ShardId shard : snapshot_.shards()) {
        WEFT_CO_TRY(co_await snapshot_.scan(shard, make_key(tag),
                                            std::bind_front(&Check::add, this, shard)));
      }
    }
    names_.finish();
    quotas_.finish();
    WEFT_CO_TRY(co_await data_.run());
    WEFT_CO_TRY(co_await check_transactions(since + transaction_patience));
    co_return co_await add_paths();
  }

 private:
  Status add(ShardId shard, std::string_view stored, std::string_view value) {
    if (key::is_entry(stored)) {
      ++report_.names;
      names_.add_entry(shard, stored, value);
      quotas_.add_entry(shard, InodeId{key_number(stored, 0)}, value);
    } else if (stored == make_key(key::head_tag)) {
      WEFT_ASSIGN(pb::LogHead head, parse_record<pb::LogHead>(value));
      data_.add_shard(shard, head.next_id());
      names_.add_head(shard, std::move(head));
    } else if (!add_other(shard, stored, value)) {
      const uint64_t number = key::is_numbered(stored) ? key_number(stored, 0) : 0;
      const bool of_inode = stored[0] == key::inode_tag || stored[0] == key::partition_tag;
      data_.spare_orphans();
      report_.findings.push_back({.kind = "damaged_record",
                                  .inode = InodeId{of_inode ? number : 0},
                                  .shard = shard,
                                  .number = number,
                                  .detail = fmt::format("record {} {} of shard {} makes no sense",
                                                        stored[0], number, raw(shard))});
    }
    return {};
  }

  // These say whether the record was sound.
  bool add_other(ShardId shard, std::string_view stored, std::string_view value) {
    if (stored[0] != key::migration_tag) {
      return key::is_numbered(stored) && add_numbered(shard, stored, value);
    }
    const auto migration = parse_record<pb::Migration>(value);
    if (migration) data_.add_garbage(DataId{migration->data_id()});  // No file's, and no stray.
    return migration.has_value();
  }

  bool add_numbered(ShardId shard, std::string_view stored, std::string_view value) {
    const uint64_t number = key_number(stored, 0);
    switch (stored[0]) {
      case key::inode_tag:
        return home_of(InodeId{number}) == shard && add_inode(InodeId{number}, value);
      case key::orphan_tag:
        names_.add_orphan(InodeId{number});
        return true;
      case key::garbage_tag:
        data_.add_garbage(DataId{number});
        return parse_record<pb::Garbage>(value).has_value();
      case key::unused_tag: {
        const auto unused = parse_record<pb::UnusedIds>(value);
        if (unused) data_.add_unused(number, unused->end());
        return unused.has_value();
      }
      case key::share_tag:
        quotas_.add_share(shard, AccountId{number}, value);
        return true;
      case key::partition_tag: {
        const auto partition = parse_record<pb::Partition>(value);
        names_.add_partition(shard, InodeId{number},
                             partition ? std::optional(*partition) : std::nullopt);
        if (partition) quotas_.add_partition(shard, InodeId{number}, *partition);
        return partition.has_value();
      }
      default:
        return false;
    }
  }

  bool add_inode(InodeId id, std::string_view value) {
    ++report_.inodes;
    const auto inode = parse_record<pb::Inode>(value);
    if (!inode || InodeId{inode->id()} != id || (inode->mode() & S_IFMT) == 0 ||
        (S_ISREG(inode->mode()) && !check_layout(inode->layout()))) {
      names_.add_damaged_inode(id);
      quotas_.add_damaged_inode(id);
      return false;
    }
    names_.add_inode(*inode);
    quotas_.add_inode(*inode);
    if (S_ISREG(inode->mode())) data_.add_file(*inode);
    return true;
  }

  // One that names a shard which the cluster lacks can never end. The others are given time.
  Task<Status> check_transactions(Instant deadline) {
    const auto is_hopeless = [this](const Snapshot::Pending& pending) {
      return raw(home_of(InodeId{pending.transaction})) >= snapshot_.shards().size();
    };
    WEFT_CO_ASSIGN(auto left, co_await snapshot_.still_pending());
    while (!std::ranges::all_of(left, is_hopeless) && now() < deadline) {
      co_await sleep_for(transaction_poll);
      WEFT_CO_ASSIGN(left, co_await snapshot_.still_pending());
    }
    left.insert(snapshot_.failed().begin(), snapshot_.failed().end());
    for (const auto& [shard, tag, transaction] : left) {
      const bool is_intent = tag == key::intent_tag;
      Finding& finding = report_.findings.emplace_back(Finding{
          .kind = "stuck_transaction",
          .shard = shard,
          .number = transaction,
          .detail = fmt::format("shard {} still holds the {} of transaction {:#x}", raw(shard),
                                is_intent ? "intent" : "decision", transaction)});
      pb::Repair& repair = finding.repair_at(shard);
      if (is_intent) {
        repair.set_end_intent(transaction);
      } else {
        repair.set_end_decision(transaction);
      }
    }
    co_return {};
  }

  Task<Status> add_paths() {
    std::set<InodeId> wanted;
    for (const Finding& finding : report_.findings) wanted.insert(finding.inode);
    wanted.erase(InodeId{});
    WEFT_CO_ASSIGN(auto paths, co_await paths_of(snapshot_, std::move(wanted)));
    for (Finding& finding : report_.findings) {
      finding.paths = paths[finding.inode];
      if (finding.name.empty() || finding.paths.empty()) continue;
      finding.paths = {(finding.inode == root_inode ? "" : finding.paths[0]) + "/" + finding.name};
    }
    co_return {};
  }

  Snapshot& snapshot_;
  Report& report_;
  NameCheck names_;
  QuotaCheck quotas_;
  DataCheck data_;
};

// Makes the repairs that one check calls for.
class Mender : Pinned {
 public:
  explicit Mender(Snapshot& snapshot) : snapshot_(snapshot) {}

  Task<Status> run(Findings& findings) {
    std::vector<std::pair<Finding*, Finding::Step*>> steps;
    for (Finding& finding : findings) {
      for (Finding::Step& step : finding.steps) steps.emplace_back(&finding, &step);
    }
    std::ranges::sort(steps, {}, [](const auto& item) { return item.second->repair.step_case(); });
    for (const auto& [finding, step] : steps) {
      if (!finding->obstacle.empty()) continue;
      const Status made = co_await make(*finding, *step);
      if (made.failed_with(ETIMEDOUT) || made.failed_with(ECONNRESET)) co_return made;
      if (!made) finding->obstacle = made.error().message();
    }
    for (const ShardId shard : snapshot_.shards()) {
      const auto synced = co_await send(shard, {});
      if (!synced && !synced.failed_with(ECANCELED)) co_return fail(synced.error());
    }
    co_return {};
  }

 private:
  Task<Result<pb::RepairReply>> send(ShardId shard, pb::Repair repair) {
    repair.set_snapshot(snapshot_.id());
    return snapshot_.cluster().call(method::repair, shard, std::move(repair));
  }

  Task<Status> make(Finding& finding, Finding::Step& step) {
    const std::string name = step.repair.set_links().name();
    if (!name.empty()) {
      if (lost_and_found_ == 0) WEFT_CO_TRY(co_await make_lost_and_found());
      step.repair.mutable_set_links()->set_parent(lost_and_found_);
    }
    WEFT_CO_TRY(co_await send(step.shard, step.repair));
    if (!name.empty()) finding.detail += fmt::format("; it is now /{}/{}", lost_and_found, name);
    co_return {};
  }

  Task<Status> make_lost_and_found() {
    pb::InodeRequest request;
    request.set_inode(raw(root_inode));
    WEFT_CO_ASSIGN(const pb::Inode root, co_await snapshot_.cluster().call(
                                             method::find_inode, home_of(root_inode), request));
    const auto& ranges = root.partitions().ranges();
    if (ranges.empty() || ranges[0].first_hash() != 0) co_return fail(EIO, "the root is damaged");
    pb::Repair repair;
    repair.set_make_top_directory(lost_and_found);
    const ShardId shard = range_of(root.partitions(), name_hash(lost_and_found)).shard;
    WEFT_CO_ASSIGN(const auto reply, co_await send(shard, std::move(repair)));
    lost_and_found_ = reply.directory();
    co_return {};
  }

  Snapshot& snapshot_;
  uint64_t lost_and_found_ = 0;
};

bool is_repairable(const Finding& finding) { return !finding.steps.empty(); }

Task<Status> check_and_repair(bool repair, Report* report, Snapshot& snapshot) {
  WEFT_CO_TRY(co_await Check(snapshot, *report).run());
  if (!repair || std::ranges::none_of(report->findings, is_repairable)) co_return {};
  co_return co_await Mender(snapshot).run(report->findings);
}

}  // namespace

Task<Result<Report>> fsck(ClusterView* cluster, bool repair) {
  std::map<decltype(Finding().subject()), Finding> tried;
  Report report;
  for (int round = 0;; ++round) {
    const bool repairing = repair && round < max_repair_rounds;
    report = {};
    WEFT_CO_TRY(
        co_await Snapshot::with(*cluster, std::bind_front(check_and_repair, repairing, &report)));
    if (!repairing || std::ranges::none_of(report.findings, is_repairable)) break;
    for (Finding& finding : report.findings) {
      if (is_repairable(finding)) tried.insert_or_assign(finding.subject(), std::move(finding));
    }
  }
  for (Finding& finding : report.findings) {
    if (const auto earlier = tried.extract(finding.subject())) {
      finding.obstacle = earlier.mapped().obstacle;
    }
  }
  for (auto& [subject, finding] : tried) {
    finding.repaired = true;
    finding.obstacle.clear();
    report.findings.push_back(std::move(finding));
  }
  std::ranges::sort(report.findings, {}, [](const Finding& finding) {
    return std::tie(finding.paths, finding.kind, finding.shard, finding.number);
  });
  co_return report;
}

}  // namespace weft::check
