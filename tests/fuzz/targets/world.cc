#include "tests/fuzz/targets/world.h"

#include <sys/stat.h>

#include "common/layout/data_ref.h"
#include "common/layout/layout.h"
#include "common/proto/storage_methods.h"
#include "meta/coordinator/coordinator.h"
#include "meta/shard_server.h"
#include "server/storage_server.h"

namespace weft::fuzz {
namespace {

using client::Client;
using client::FileRef;

constexpr Duration step_limit = 3s;

Task<Status> make(Client* client, InodeId directory, std::string name, uint32_t mode) {
  WEFT_CO_ASSIGN(auto request, co_await client->mutations.draft(directory, name, {}, mode));
  if (S_ISDIR(mode)) request.mutable_spread()->set_count(-1);
  if (name == "striped") {
    auto& extent = *request.mutable_layout()->add_extents();
    extent.set_stripe_size(64 * kib);
    extent.set_stripe_count(-1);
  }
  co_return co_await status_of(client->mutations.create(std::move(request)));
}

Task<Result<InodeId>> find(Client* client, std::string name) {
  WEFT_CO_ASSIGN(const auto found, co_await client->metadata.lookup(root_inode, std::move(name)));
  co_return InodeId{found.inode->id()};
}

Task<Result<FileRef>> open(Client* client, std::string name) {
  WEFT_CO_ASSIGN(const InodeId inode, co_await find(client, std::move(name)));
  co_return co_await client->files.open(inode);
}

Task<Status> write(Client* client, std::string name, uint64_t offset, size_t size, bool sync) {
  WEFT_CO_ASSIGN(const FileRef file, co_await open(client, std::move(name)));
  const auto bytes = std::make_shared<const std::string>(size, 'w');
  file->add_writer();
  const auto written = co_await file->write(offset, {.view = *bytes, .owner = bytes});
  const Status flushed = co_await (sync ? file->sync() : file->publish());
  file->remove_writer();
  WEFT_CO_TRY(written);
  co_return flushed;
}

Task<Status> make_files(Client* client) {
  WEFT_CO_TRY(co_await make(client, root_inode, "folder", S_IFDIR | 0755));
  for (const char* name : {"striped", "small", "empty"}) {
    WEFT_CO_TRY(co_await make(client, root_inode, name, S_IFREG | 0644));
  }
  WEFT_CO_TRY(co_await write(client, "small", 0, 10, false));
  co_return co_await write(client, "striped", 60 * kib, 9000, true);
}

Task<Status> read_everything(Client* client) {
  WEFT_CO_ASSIGN(const InodeId folder, co_await find(client, "folder"));
  WEFT_CO_TRY(co_await client->metadata.list(folder, 0));
  WEFT_CO_TRY(co_await client->metadata.list(root_inode, 0));
  for (const char* name : {"small", "striped"}) {
    WEFT_CO_ASSIGN(const FileRef file, co_await open(client, name));
    client::ReadPattern pattern;
    WEFT_CO_TRY(co_await file->read(0, 128 * kib, pattern));
    WEFT_CO_TRY(co_await file->seek(0, false));
  }
  co_return co_await status_of(client->usage());
}

Task<Status> change_attributes(Client* client) {
  WEFT_CO_ASSIGN(const InodeId inode, co_await find(client, "empty"));
  pb::SetAttributesRequest attributes;
  attributes.set_inode(raw(inode));
  attributes.set_mode(0600);
  attributes.mutable_mtime()->set_seconds(1);
  WEFT_CO_TRY(co_await client->mutations.set_attributes(attributes));
  pb::SetXattrRequest xattr;
  xattr.set_inode(raw(inode));
  xattr.mutable_xattr()->set_name("user.a");
  xattr.mutable_xattr()->set_value("b");
  WEFT_CO_TRY(co_await client->mutations.set_xattr(xattr));
  WEFT_CO_TRY(co_await client->mutations.set_layout(inode, stock_layout()));
  co_return co_await client->mutations.sync_directory(root_inode);
}

Task<Status> change_names(Client* client) {
  WEFT_CO_ASSIGN(const InodeId folder, co_await find(client, "folder"));
  WEFT_CO_ASSIGN(const InodeId small, co_await find(client, "small"));
  for (const char* name : {"a", "b", "c"}) {
    WEFT_CO_TRY(co_await client->mutations.link(small, folder, name));
  }
  WEFT_CO_TRY(co_await make(client, root_inode, "inner", S_IFDIR | 0755));
  pb::RenameRequest rename;
  rename.set_directory(raw(root_inode));
  rename.set_name("inner");
  rename.set_to_directory(raw(folder));
  rename.set_to_name("moved");
  WEFT_CO_TRY(co_await client->mutations.rename(rename));
  co_return co_await client->mutations.remove(folder, "moved", true);
}

Task<Status> take_locks(Client* client) {
  WEFT_CO_ASSIGN(const FileRef file, co_await open(client, "small"));
  pb::FileLock lock;
  lock.set_type(pb::FileLock::EXCLUSIVE);
  lock.set_first(1);
  lock.set_last(9);
  lock.set_owner(1);
  WEFT_CO_TRY(co_await client->locks.test(file, lock));
  WEFT_CO_TRY(co_await client->locks.try_lock(file, lock));
  co_return co_await client->locks.unlock_all(file, false, 1);
}

Task<Status> change_content(Client* client) {
  WEFT_CO_TRY(co_await write(client, "striped", 4000, 20 * kib, true));
  WEFT_CO_ASSIGN(const FileRef file, co_await open(client, "striped"));
  WEFT_CO_TRY(co_await file->allocate(5000, 9000, true, true));
  pb::SetAttributesRequest request;
  request.set_inode(raw(file->id()));
  request.set_size(66000);
  WEFT_CO_TRY(co_await client->mutations.set_attributes(request));
  co_return co_await write(client, "striped", 100, 10, false);  // This one stays in the journal.
}

// What only libweft and the checking commands ask.
Task<Status> inspect(Client* client) {
  WEFT_CO_ASSIGN(const FileRef file, co_await open(client, "striped"));
  if (!check_layout(file->inode()->layout())) co_return fail(EIO);
  const GroupId group = piece_at(file->inode()->layout(), 0).group;
  pb::ReadRangesRequest ranges;
  *ranges.mutable_data() = data_ref(*file->inode(), group, client->cluster.map());
  auto& run = *ranges.add_runs();
  run.set_offset(61 * kib);
  run.set_length(10);
  run.set_count(3);
  run.set_stride(100);
  WEFT_CO_TRY(co_await client->cluster.call(method::read_ranges_small, group, ranges));
  pb::ListDataRequest list;
  list.set_group(raw(group));
  WEFT_CO_TRY(co_await client->cluster.call(method::list_data, group, list));
  pb::ScrubRequest scrub;
  scrub.set_group(raw(group));
  co_return co_await status_of(client->cluster.call(method::scrub, group, scrub));
}

Task<Status> remove_data(Client* client) {
  WEFT_CO_TRY(co_await make(client, root_inode, "spare", S_IFREG | 0644));
  WEFT_CO_TRY(co_await write(client, "spare", 0, 5000, false));
  co_return co_await client->mutations.remove(root_inode, "spare", false);
}

Settings small_settings(uint32_t copies) {
  return {.deadline = 2s,
          .lease = 500ms,
          .session_timeout = 1s,
          .copies = copies,
          .storage_buffers = 8 * mib,
          .client_buffers = 16 * mib};
}

}  // namespace

World::World(uint32_t copies) : copies_(copies), settings_(small_settings(copies)) {
  Status made = start();
  if (made) made = run(make_files);
  if (!made) assertion_failed(made.error().message().c_str());
}

std::vector<World::Step> World::steps() {
  return {read_everything, inspect,     change_attributes, change_names,
          take_locks,      remove_data, change_content};
}

Status World::run(Step step) {
  return simulation_.run(*processes_.back(), step(client_), step_limit);
}

std::string World::address_of(uint32_t server) { return fmt::format("server{}", server); }

void World::crash() {
  for (Process* process : std::exchange(processes_, {})) process->crash();
}

ClusterView& World::view_for(Process& process, NodeId id) const {
  auto& endpoint =
      process.make<Endpoint>(process.transport(), process.node("c", id), settings_.deadline);
  return process.make<ClusterView>(endpoint, std::vector{address_of(0)});
}

Status World::start_server(uint32_t server) {
  Process& process = *processes_.emplace_back(&simulation_.start(address_of(server)));
  const auto keep = [&](auto starting) -> Status {
    auto started = simulation_.run(process, std::move(starting), step_limit);
    if (!started) {
      process.crash();
      return fail(started.error());
    }
    process.keep(*std::move(started));
    return {};
  };
  KvStore* store = &stores_.at(server);
  pb::ServiceReport about;
  if (server < first_storage) {
    auto& endpoint = process.make<Endpoint>(
        process.transport(), process.node("c", coordinator_node), settings_.deadline);
    return keep(Coordinator::start(&endpoint, store, settings_, about,
                                   {.copies = copies_, .targets = disks_.size()}));
  }
  if (server < first_meta) {
    const uint32_t id = server - first_storage;
    const StorageServer::Target target{
        .id = TargetId{id}, .dir = "/drive", .disk = &disks_.at(id), .index = store};
    return keep(StorageServer::start(&view_for(process, node_id(Role::storage, id)), {target},
                                     settings_, about));
  }
  const uint32_t id = server - first_meta;
  about.set_shard_copies(copies_);
  return keep(ShardServer::start(&view_for(process, node_id(Role::meta, id)), store,
                                 ShardId{id % shards}, settings_, about));
}

Status World::start() {
  Status all;
  for (uint32_t server = 0; server < server_count(); ++server) {
    if (Status started = start_server(server); !started) all = std::move(started);
  }
  simulation_.run_for(1500ms);  // Every server has joined, and has heard of the others.

  Process& process = *processes_.emplace_back(&simulation_.start("client"));
  ClusterView& view = view_for(process, node_id(Role::client, ++lives_));
  auto& kernel = process.make<client::Kernel>();
  client_ = &process.make<Client>(
      view, settings_, kernel,
      client::Process{.host = "host", .pid = 1, .is_running = [](uint32_t) { return true; }});
  WEFT_TRY(simulation_.run(process, client_->start(), step_limit));
  return all;
}

}  // namespace weft::fuzz
