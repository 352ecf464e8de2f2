#include "tools/check/data_check.h"

#include "common/config/quantity.h"
#include "common/layout/content.h"
#include "common/proto/storage_methods.h"
#include "meta/admin_methods.h"
#include "meta/store/keys.h"

namespace weft::check {
namespace {

using Harm = meta::Census::Harm;

constexpr int width = 16;
constexpr Duration call_timeout = 15s;

}  // namespace

void DataCheck::report(std::string_view kind, InodeId inode, std::string detail) {
  findings_.push_back({.kind = kind, .inode = inode, .detail = std::move(detail)});
}

void DataCheck::add_file(const pb::Inode& inode) {
  census_.add(inode);
  if (is_lost(inode) && inode.links() > 0) {
    report("lost_data", InodeId{inode.id()}, "it was deleted or cut after the restored backup");
  }
}

Task<Status> DataCheck::run() {
  std::ranges::sort(garbage_);
  co_await census_.take(cluster_, 0, UINT64_MAX, std::bind_front(&DataCheck::note_stray, this));
  report_groups();
  report_orphans();
  size_t next = 0;
  TaskGroup workers;
  for (int i = 0; i < width; ++i) workers.start(confirm_suspects(&next));
  co_return co_await workers.join();
}

// An id is minted with the batch that names it, so one from before the snapshot is in it, or dead.
void DataCheck::note_stray(GroupId group, const pb::DataList::Data& data) {
  if (data.deleted() || std::ranges::binary_search(garbage_, DataId{data.id()})) return;
  const auto next = next_ids_.find(home_of(InodeId{data.id()}));
  if (next != next_ids_.end() && meta::key::counter_of(data.id()) >= next->second) return;
  const auto after = unused_.upper_bound(data.id());
  if (after != unused_.begin() && data.id() < std::prev(after)->second) return;
  Orphan& orphan = orphans_[DataId{data.id()}];
  orphan.groups.push_back(group);
  orphan.bytes += data.allocated_bytes();
}

void DataCheck::report_orphans() {
  for (const auto& [id, orphan] : orphans_) {
    Finding& finding = findings_.emplace_back(
        Finding{.kind = "orphaned_data",
                .number = raw(id),
                .detail = fmt::format("data {:#x} takes {}, and belongs to no file", raw(id),
                                      format_rounded_size(orphan.bytes))});
    const ShardId home = home_of(InodeId{raw(id)});
    if (sparing_ || !next_ids_.contains(home)) continue;
    auto& repair = *finding.repair_at(home).mutable_drop_data();
    repair.set_data_id(raw(id));
    for (const GroupId group : orphan.groups) repair.add_groups(raw(group));
  }
}

void DataCheck::report_groups() {
  std::map<TargetId, std::pair<int, const Error*>> by_target;
  for (const auto& [group, error] : census_.failures()) {
    auto& [count, cause] = by_target[cluster_.map().primary_of(group).value_or(TargetId{})];
    ++count;
    cause = &error;
  }
  for (const auto& [target, failure] : by_target) {
    findings_.push_back(
        {.kind = "silent_target",
         .number = raw(target),
         .detail = fmt::format("{} groups on target {} have no copy that answers: {}",
                               failure.first, raw(target), failure.second->message())});
  }
}

Task<Status> DataCheck::confirm_suspects(size_t* next) {
  while (*next < census_.files().size()) {
    const meta::Census::File& file = census_.files()[(*next)++];
    const Harm harm = census_.harm_to(file);
    if (harm != Harm::none && !file.groups->empty()) WEFT_CO_TRY(co_await confirm(file, harm));
  }
  co_return {};
}

Task<Status> DataCheck::confirm(const meta::Census::File& file, Harm harm) {
  if (harm == Harm::unreachable) {
    const GroupId group =
        *std::ranges::find_if(*file.groups, [this](GroupId one) { return !census_.answered(one); });
    const Result<TargetId> target = cluster_.map().primary_of(group);
    report("unreachable_data", file.inode,
           target ? fmt::format("it has bytes on target {}, which does not answer", raw(*target))
                  : fmt::format("it has bytes in group {}, which the cluster lacks", raw(group)));
    co_return {};
  }
  pb::InodeRequest request;
  request.set_inode(raw(file.inode));
  const auto probe = co_await cluster_.call(method::probe_file, home_of(file.inode), request,
                                            {.timeout = call_timeout});
  if (probe.failed_with(ESTALE)) co_return {};
  if (!probe) co_return fail(probe.error());
  if (!file.matches(probe->inode(), harm)) co_return {};

  if (harm == Harm::deleted) {
    report("missing_data", file.inode, "its data was deleted from the targets");
  } else if (harm == Harm::cut) {
    report("missing_data", file.inode, "the targets have cut it since the inode was written");
  } else if (harm == Harm::lost) {
    report("lost_data", file.inode, "it had bytes on a target that was retired with the only copy");
  } else if (!probe->changing() && co_await all_survived(probe->inode())) {
    report("missing_data", file.inode,
           fmt::format("the targets hold {} of its {} bytes of blocks", file.found_bytes,
                       file.allocated_bytes));
  }
  co_return {};
}

// A power cut may take writes that were never synced, and that is no damage.
Task<bool> DataCheck::all_survived(const pb::Inode& inode) {
  std::map<GroupId, pb::SyncGroupRequest> requests;
  for (const pb::WriteMark& mark : inode.unsynced()) {
    *requests[GroupId{mark.group()}].add_marks() = mark;
  }
  for (auto& [group, request] : requests) {
    request.set_group(raw(group));
    if (!census_.answered(group) ||
        !co_await cluster_.call(method::sync_group, group, request, {.timeout = call_timeout})) {
      co_return false;
    }
  }
  co_return true;
}

}  // namespace weft::check
