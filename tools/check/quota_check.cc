#include "tools/check/quota_check.h"

#include "common/kv/record.h"

namespace weft::check {

void QuotaCheck::add_inode(const pb::Inode& inode) {
  const InodeId id{inode.id()};
  for (const AccountId account : accounts_of(inode)) {
    pb::Amount& counted = shares_[{home_of(id), account}].counted;
    counted.set_bytes(counted.bytes() + charged_bytes(inode));
    counted.set_files(counted.files() + 1);
  }
  if (inode.links() == 0) return;
  if (inode.project() == 0) {
    unlabelled_.push_back(id);
  } else if (S_ISDIR(inode.mode())) {
    projects_[id] = inode.project();
  }
}

void QuotaCheck::add_damaged_inode(InodeId id) { uncountable_.insert(home_of(id)); }

void QuotaCheck::add_share(ShardId shard, AccountId account, std::string_view value) {
  const auto stored = parse_record<pb::Amount>(value);
  Share& share = shares_[{shard, account}];
  share.stored = stored.value_or(pb::Amount());
  share.damaged = !stored;
}

void QuotaCheck::add_partition(ShardId shard, InodeId directory, const pb::Partition& partition) {
  const auto project = projects_.find(directory);
  if (project == projects_.end()) {
    if (partition.project() != 0 && std::ranges::binary_search(unlabelled_, directory)) {
      mislabelled_.insert(directory);
    }
  } else if (partition.project() != project->second) {
    mislabelled_.insert(directory);
  } else if (!partition.labelling()) {
    labelled_partitions_.emplace(directory, shard);
  }
}

void QuotaCheck::add_entry(ShardId shard, InodeId directory, std::string_view value) {
  if (!labelled_partitions_.contains({directory, shard})) return;
  const auto entry = parse_record<pb::Entry>(value);
  if (entry && std::ranges::binary_search(unlabelled_, InodeId{entry->inode()})) {
    mislabelled_.insert(directory);
  }
}

void QuotaCheck::finish() {
  for (const InodeId directory : mislabelled_) {
    findings_
        .emplace_back(Finding{.kind = "project",
                              .inode = directory,
                              .detail = "its project does not hold for all of its names"})
        .repair_at(home_of(directory))
        .set_label_directory(raw(directory));
  }
  for (const auto& [place, share] : shares_) {
    const auto [shard, account] = place;
    const auto& [stored, counted, damaged] = share;
    const bool equal = stored.bytes() == counted.bytes() && stored.files() == counted.files();
    if ((equal && !damaged) || uncountable_.contains(shard)) continue;
    Finding& finding = findings_.emplace_back(Finding{
        .kind = "usage",
        .shard = shard,
        .number = raw(account),
        .detail = fmt::format("shard {} charges {} with {} bytes and {} files, and has {} and {}",
                              raw(shard), name_of(account), stored.bytes(), stored.files(),
                              counted.bytes(), counted.files())});
    auto& repair = *finding.repair_at(shard).mutable_add_to_usage();
    repair.set_account(raw(account));
    repair.set_bytes(static_cast<int64_t>(counted.bytes() - stored.bytes()));
    repair.set_files(static_cast<int64_t>(counted.files() - stored.files()));
  }
}

}  // namespace weft::check
