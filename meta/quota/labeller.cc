#include "meta/quota/labeller.h"

#include "common/kv/numbered.h"
#include "common/runtime/log.h"
#include "meta/ops/ops.h"
#include "meta/store/keys.h"

namespace weft::meta {
namespace {

constexpr size_t width = 8;
constexpr size_t names_per_transaction = 128;
constexpr size_t most_reported = 10'000;
constexpr Duration retry_interval = 2s;

pb::Change label(uint64_t inode, uint32_t project, uint32_t partitions) {
  pb::Change change;
  change.mutable_label()->set_inode(inode);
  change.mutable_label()->set_project(project);
  change.mutable_label()->set_partitions(partitions);
  return change;
}

Answer<Plan> plan_finish(InodeId directory) {
  Plan plan;
  plan.claims.add(key::partition(directory), Claim::exclusive);
  plan.update = [directory](Edit& edit) -> Status {
    edit.batch.erase(make_key(key::labelling_tag, directory));
    const auto partition = edit.partition(directory);
    if (!partition) return partition.failed_with(ENOENT) ? Status() : fail(partition.error());
    (*partition)->clear_labelling();
    return {};
  };
  co_return plan;
}

}  // namespace

void Labeller::wake() {
  any_marked_ = true;
  work_.wake_all();
}

Task<Status> Labeller::plan(pb::Entry entry, uint32_t project, Plan* plan) {
  const InodeId id{entry.inode()};
  if (project == 0) co_return {};
  if (!S_ISDIR(entry.type())) {
    plan->add(home_of(id), label(raw(id), project, 0));
    co_return {};
  }
  const auto directory = co_await find_inode(&shard_, id);
  if (!directory) co_return directory.failed_with(ESTALE) ? Status() : fail(directory.error());
  if (directory->links() > 0 && directory->project() == 0) {
    plan_directory(*directory, project, *plan);
  }
  co_return {};
}

void Labeller::plan_directory(const pb::Inode& directory, uint32_t project, Plan& plan) {
  plan.add(home_of(InodeId{directory.id()}),
           label(directory.id(), project, directory.partitions().ranges_size()));
  for (const auto& range : directory.partitions().ranges()) {
    pb::Change change;
    change.mutable_label_partition()->set_directory(directory.id());
    change.mutable_label_partition()->set_project(project);
    plan.add(ShardId{range.shard()}, std::move(change));
  }
}

Result<pb::LabellingReport> Labeller::report() {
  WEFT_ASSIGN(const auto left, marked(0, most_reported));
  pb::LabellingReport report;
  report.set_partitions_left(left.size());
  report.set_names_done(names_done_);
  return report;
}

Result<std::vector<InodeId>> Labeller::marked(uint64_t from, size_t most) {
  std::vector<InodeId> directories;
  WEFT_TRY(scan_numbered_keys<1>(shard_.store.records(), make_key(key::labelling_tag),
                                 make_key(key::labelling_tag, from),
                                 [&](std::string_view key, std::string_view /*value*/) {
                                   directories.push_back(InodeId{key_number(key, 0)});
                                   return directories.size() < most;
                                 }));
  return directories;
}

Task<> Labeller::keep_labelling() {
  while (true) {
    while (!std::exchange(any_marked_, false)) co_await work_.wait();
    if (const Status done = co_await label_all(); !done) {
      log::warning("cannot give all files to their new project yet: {}", done.error().message());
      any_marked_ = true;
      co_await sleep_for(retry_interval);
    }
  }
}

// One pass. A partition that fails is left for the next, and holds up nothing behind it.
Task<Status> Labeller::label_all() {
  Status pass;
  for (uint64_t from = 0;;) {
    WEFT_CO_ASSIGN(const auto directories, marked(from, width));
    if (directories.empty()) co_return pass;
    TaskGroup partitions;
    for (const InodeId directory : directories) partitions.start(label_partition(directory));
    if (Status done = co_await partitions.join(); !done) pass = done;
    from = raw(directories.back()) + 1;
    if (from == 0) co_return pass;
  }
}

Task<Status> Labeller::label_partition(InodeId directory) {
  const Result<pb::Partition> partition = shard_.store.partition(directory);
  if (!partition && !partition.failed_with(ENOENT)) co_return fail(partition.error());
  uint64_t from = 0;
  for (bool more = partition && partition->labelling(); more;) {
    co_await yield();
    std::vector<pb::Entry> page;
    more = false;
    // Names that share a hash stay together.
    WEFT_CO_TRY(shard_.store.scan_entries(directory, from, [&](uint64_t hash, pb::Entry entry) {
      more = std::exchange(from, hash) != hash && page.size() >= names_per_transaction;
      if (!more) page.push_back(std::move(entry));
      return !more;
    }));
    if (page.empty()) break;
    WEFT_CO_TRY(co_await shard_.leader.mutate(
        {}, std::bind_front(&Labeller::plan_page, this, &page, partition->project())));
    names_done_ += page.size();
  }
  co_return co_await status_of(shard_.leader.mutate({}, std::bind_front(plan_finish, directory)));
}

Answer<Plan> Labeller::plan_page(const std::vector<pb::Entry>* entries, uint32_t project) {
  Plan page;
  for (const pb::Entry& entry : *entries) WEFT_CO_TRY(co_await plan(entry, project, &page));
  co_return page;
}

}  // namespace weft::meta
