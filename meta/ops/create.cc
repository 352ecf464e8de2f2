#include <unistd.h>

#include <climits>

#include "common/layout/layout.h"
#include "common/layout/partition.h"
#include "common/posix/time.h"
#include "common/posix/xattr.h"
#include "meta/ops/ops.h"
#include "meta/placement/policies.h"

namespace weft::meta {
namespace {

Status check_template(const pb::Inode& wish) {
  const uint32_t mode = wish.mode();
  if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) &&
      !S_ISFIFO(mode) && !S_ISSOCK(mode)) {
    return fail(EINVAL, "mode {:o} has no file type", mode);
  }
  if (S_ISLNK(mode) && wish.inline_data().size() >= PATH_MAX) return fail(ENAMETOOLONG);
  if (xattr_bytes(wish) > max_xattr_bytes) return fail(ENOSPC, "the inherited ACLs are too large");
  return {};
}

// Takes from the client only what is the client's to choose.
pb::Inode new_inode(const pb::Inode& wish, uint64_t parent) {
  pb::Inode inode;
  inode.set_mode(wish.mode() & (S_IFMT | ALLPERMS));
  inode.set_uid(wish.uid());
  inode.set_gid(wish.gid());
  inode.set_device(wish.device());
  inode.set_project(wish.project());
  *inode.mutable_xattrs() = wish.xattrs();
  inode.set_links(1);
  inode.set_parent(parent);
  inode.set_version(1);
  *inode.mutable_atime() = *inode.mutable_mtime() = *inode.mutable_ctime() = file_time_now();
  if (S_ISLNK(wish.mode())) {
    inode.set_content(pb::Inode::INLINE);
    inode.set_inline_data(wish.inline_data());
    inode.set_size(wish.inline_data().size());
  }
  return inode;
}

void import_object(const pb::Inode& wish, pb::Inode& inode) {
  *inode.mutable_object() = wish.object();
  inode.mutable_object()->set_data_version(inode.data_version());
  *inode.mutable_mtime() = wish.mtime();
  inode.set_size(wish.size());
  if (wish.size() > 0) inode.set_content(pb::Inode::OBJECT);
}

pb::Change add_partition(const pb::Inode& directory, HashRange range) {
  pb::Change change;
  pb::Partition& partition = *change.mutable_add_partition();
  partition.set_directory(directory.id());
  partition.set_project(directory.project());
  if (range.shard == home_of(InodeId{directory.id()})) {
    partition.set_split_entries(directory.default_layout().placement().split_entries());
  }
  partition.set_first_hash(range.first);
  partition.set_last_hash(range.last);
  return change;
}

Task<Status> check_absent(Shard* shard, const pb::CreateRequest* request) {
  WEFT_CO_ASSIGN(const pb::Entry entry,
                 co_await find_entry(shard, shard->id, request->directory(), request->name()));
  if (entry.inode() != 0) co_return fail(EEXIST);
  co_return {};
}

Task<Status> plan_directory(Shard* shard, const pb::CreateRequest* request, pb::Inode* inode,
                            Plan* plan) {
  // Racing ranks mostly lose here, before any other shard has synced anything for them.
  WEFT_CO_TRY(co_await check_absent(shard, request));

  const pb::Placement& rules = request->layout().placement();
  WEFT_CO_ASSIGN(const DirectoryPolicy* policy, directory_policy(rules.directories()));
  if (policy->needs_figures) co_await shard->placer.want_figures();
  const auto place = [&] {
    const NewDirectory directory{.parent = InodeId{request->directory()},
                                 .name = request->name(),
                                 .shard_count = shard->cluster.map().shard_count()};
    return place_directory(request->spread(), directory.shard_count, [&] {
      Occasion occasion = shard->placer.next_directory(rules.seed());
      return policy->choose(directory, occasion);
    });
  };
  auto partitions = place();
  if (!partitions) {
    WEFT_CO_TRY(co_await shard->cluster.refresh());
    partitions = place();
  }
  WEFT_CO_ASSIGN(*inode->mutable_partitions(), std::move(partitions));
  *inode->mutable_default_layout() = request->layout();
  WEFT_CO_ASSIGN(const uint64_t id, shard->store.mint(range_at(inode->partitions(), 0).shard));
  inode->set_id(id);
  for (int i = 0; i < inode->partitions().ranges_size(); ++i) {
    const HashRange range = range_at(inode->partitions(), i);
    plan->add(range.shard, add_partition(*inode, range));
  }
  co_return {};
}

Answer<Plan> plan_create(Shard* shard, const pb::CreateRequest* request) {
  if (const Status admitted = co_await shard->limits.admit(&request->inode(), shard->deadline());
      !admitted) {
    WEFT_CO_TRY(co_await check_absent(shard, request));  // Its caller may go on to open that file.
    co_return fail(admitted.error());
  }
  Plan plan;
  pb::Change change;
  pb::Inode& inode = *change.mutable_add_inode() =
      new_inode(request->inode(), request->directory());
  if (S_ISDIR(inode.mode())) {
    WEFT_CO_TRY(co_await plan_directory(shard, request, &inode, &plan));
  } else {
    WEFT_CO_ASSIGN(const uint64_t id, shard->store.mint(shard->id));
    inode.set_id(id);
  }
  if (S_ISREG(inode.mode())) {
    const pb::LayoutSpec inherited = without_drained(request->layout(), shard->cluster.map());
    WEFT_CO_ASSIGN(*inode.mutable_layout(), co_await choose_layout(shard, &inherited));
    if (request->layout().extents().empty()) inode.set_content(pb::Inode::INLINE);
    if (request->inode().has_object()) import_object(request->inode(), inode);
  }
  plan.made = InodeId{inode.id()};
  plan.token = request->token();
  plan.add(shard->id, add_entry(InodeId{request->directory()}, request->name(), inode));
  if (S_ISREG(inode.mode()) && plan.token != 0) {
    plan.update = [made = plan.made](Edit& edit) {
      Recounter::plan_mark(made, edit);
      return Status();
    };
  }
  plan.add(home_of(plan.made), std::move(change));
  co_return plan;
}

Answer<Plan> plan_link(Shard* shard, const pb::LinkRequest* request) {
  const InodeId id{request->inode()};
  const auto inode = co_await find_inode(shard, id);
  if (!inode) co_return inode.failed_with(ESTALE) ? fail(ENOENT) : fail(inode.error());
  Plan plan;
  plan.token = request->token();
  plan.add(shard->id, add_entry(InodeId{request->directory()}, request->name(), *inode));
  plan.add(home_of(id), relink(raw(id), +1));
  co_return plan;
}

}  // namespace

Answer<pb::Outcome> create(Shard* shard, Caller caller, pb::CreateRequest request) {
  WEFT_CO_TRY(check_name(request.name()));
  WEFT_CO_TRY(check_template(request.inode()));
  // The servers would fetch any object at all, with their own credentials.
  if (request.inode().has_object() && caller.rights().level != Needs::server_key) {
    co_return fail(EACCES, "only the server key may give a file an object");
  }
  WEFT_CO_TRY(check_spec(request.layout()));
  if (request.layout().has_placement()) WEFT_CO_TRY(check_placement(request.layout().placement()));
  WEFT_CO_TRY(shard->holds.check_room(caller.session));
  WEFT_CO_ASSIGN(pb::Outcome outcome, co_await shard->leader.mutate(
                                          caller, std::bind_front(plan_create, shard, &request)));
  *outcome.mutable_standings() = shard->limits.standings_of(request.inode());
  co_return outcome;
}

Answer<pb::Outcome> link(Shard* shard, Caller caller, pb::LinkRequest request) {
  WEFT_CO_TRY(check_name(request.name()));
  co_return co_await shard->leader.mutate(caller, std::bind_front(plan_link, shard, &request));
}

Answer<pb::Layout> choose_layout(Shard* shard, const pb::LayoutSpec* spec) {
  WEFT_CO_ASSIGN(const DataPolicy* policy, data_policy(spec->placement().data()));
  if (policy->needs_figures) co_await shard->placer.want_figures();
  const Occasion occasion = shard->placer.next_file(spec->placement().seed());
  if (auto layout = place_file(*spec, shard->cluster.map(), occasion)) co_return layout;
  WEFT_CO_TRY(co_await shard->cluster.refresh());
  co_return place_file(*spec, shard->cluster.map(), occasion);
}

// The root belongs to whoever started the shard, so that an ordinary user can use a new cluster.
Status add_root(Store& store) {
  if (const auto root = store.inode(root_inode); !root.failed_with(ESTALE)) {
    return root ? Status() : fail(root.error());
  }
  pb::Inode wish;
  wish.set_mode(S_IFDIR | S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH);
  wish.set_uid(::geteuid());
  wish.set_gid(::getegid());
  pb::Inode root = new_inode(wish, raw(root_inode));
  root.set_id(raw(root_inode));
  *root.mutable_partitions() = spread_over(std::array{home_of(root_inode)});

  Edit edit(store);
  WEFT_TRY(apply(add_partition(root, range_at(root.partitions(), 0)), edit));
  edit.add_inode(std::move(root));
  return edit.commit();
}

}  // namespace weft::meta
