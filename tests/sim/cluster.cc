#include "tests/sim/cluster.h"

#include <sys/stat.h>

#include <cstdlib>
#include <numeric>

#include "common/runtime/log.h"
#include "tools/sim/services.h"

namespace weft::sim {
namespace {

constexpr uint64_t lock_owner = 1;

std::optional<uint64_t> number_from(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  return std::strtoull(text, nullptr, 10);
}

Task<Result<InodeId>> make(client::Client* client, Operation operation, uint32_t mode) {
  WEFT_CO_ASSIGN(
      pb::CreateRequest request,
      co_await client->mutations.draft(operation.name.directory, operation.name.text, {}, mode));
  request.mutable_spread()->set_count(operation.partitions);
  request.mutable_spread()->set_first_shard(operation.shard);
  WEFT_CO_ASSIGN(const auto created, co_await client->mutations.create(std::move(request)));
  co_return InodeId{created.attributes.inode->id()};
}

pb::RenameRequest rename_request(const Operation& operation, pb::RenameRequest::Mode mode) {
  pb::RenameRequest request;
  request.set_directory(raw(operation.name.directory));
  request.set_name(operation.name.text);
  request.set_to_directory(raw(operation.to.directory));
  request.set_to_name(operation.to.text);
  request.set_mode(mode);
  return request;
}

Task<Status> relink(client::Mutations& mutations, const Operation& operation) {
  const auto& [directory, text] = operation.name;
  switch (operation.kind) {
    case Kind::link:
      return mutations.link(operation.inode, directory, text);
    case Kind::rename:
      return mutations.rename(rename_request(operation, pb::RenameRequest::REPLACE));
    case Kind::rename_no_replace:
      return mutations.rename(rename_request(operation, pb::RenameRequest::NO_REPLACE));
    case Kind::exchange:
      return mutations.rename(rename_request(operation, pb::RenameRequest::EXCHANGE));
    default:
      return mutations.remove(directory, text, operation.kind == Kind::rmdir);
  }
}

}  // namespace

Task<Result<std::string>> read_all(client::FileRef file) {
  std::string content;
  client::ReadPattern pattern;
  while (true) {
    WEFT_CO_ASSIGN(const auto parts, co_await file->read(content.size(), 128 * kib, pattern));
    if (parts.empty()) co_return content;
    for (const client::Bytes& part : parts) content += part.view;
  }
}

std::vector<uint64_t> seeds(uint64_t count) {
  if (const auto seed = number_from("WEFT_SEED")) return {*seed};
  std::vector<uint64_t> all(std::max<uint64_t>(number_from("WEFT_SEEDS").value_or(count), 1));
  // NOLINTNEXTLINE(modernize-use-ranges): libstdc++ 12 has no ranges::iota.
  std::iota(all.begin(), all.end(), number_from("WEFT_FIRST_SEED").value_or(1));
  return all;
}

std::string replay_hint(uint64_t seed) { return fmt::format("replay with WEFT_SEED={}", seed); }

Task<Result<InodeId>> perform(client::Client* client, Operation operation) {
  if (operation.kind == Kind::create) co_return co_await make(client, operation, S_IFREG | 0644);
  if (operation.kind == Kind::mkdir) co_return co_await make(client, operation, S_IFDIR | 0755);
  WEFT_CO_TRY(co_await relink(client->mutations, operation));
  co_return InodeId{};
}

Task<Status> write_to(client::FileRef file, std::optional<uint64_t> offset, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  co_return co_await status_of(file->write(offset, {.view = *owner, .owner = owner}));
}

Result<InodeId> Mount::perform(Operation operation) {
  return run(sim::perform(&client_, std::move(operation)));
}

Result<InodeId> Mount::lookup(Name name) {
  WEFT_ASSIGN(const auto found, run(client_.metadata.lookup(name.directory, std::move(name.text))));
  return InodeId{found.inode->id()};
}

Result<client::Attributes> Mount::stat(InodeId inode) { return run(client_.metadata.stat(inode)); }

Status Mount::chmod(InodeId inode, uint32_t mode) {
  pb::SetAttributesRequest request;
  request.set_inode(raw(inode));
  request.set_mode(mode);
  return run(client_.mutations.set_attributes(std::move(request)));
}

Result<uint64_t> Mount::used_bytes() {
  WEFT_ASSIGN(const pb::Usage usage, run(client_.usage()));
  return usage.used_bytes();
}

Result<Names> Mount::walk() {
  Names names;
  for (std::deque<InodeId> waiting{root_inode}; !waiting.empty(); waiting.pop_front()) {
    for (uint64_t hash = 0; hash <= max_name_hash;) {
      WEFT_ASSIGN(const auto page, run(client_.metadata.list(waiting.front(), hash)));
      for (const auto& item : page.items) {
        const Node node{.inode = item.referent.inode, .is_directory = S_ISDIR(item.referent.type)};
        if (!names.emplace(Name{waiting.front(), item.name}, node).second) {
          return fail(ELOOP, "{} was listed twice", item.name);
        }
        if (node.is_directory) waiting.push_back(node.inode);
      }
      hash = page.next_hash;
    }
  }
  return names;
}

Mount::File* Mount::keep(client::FileRef file) {
  file->add_writer();
  return open_.emplace_back(std::move(file)).get();
}

Result<Mount::File*> Mount::create(Name name, bool striped) {
  WEFT_ASSIGN(
      pb::CreateRequest request,
      run(client_.mutations.draft(name.directory, std::move(name.text), {}, S_IFREG | 0644)));
  if (striped) {
    auto& extent = *request.mutable_layout()->add_extents();
    extent.set_stripe_size(64 * kib);
    extent.set_stripe_count(-1);
  }
  WEFT_ASSIGN(auto created, run(client_.mutations.create(std::move(request), true)));
  return keep(std::move(created.file));
}

Result<Mount::File*> Mount::open(InodeId inode) {
  WEFT_ASSIGN(client::FileRef file, run(client_.files.open(inode)));
  return keep(std::move(file));
}

Status Mount::write(File* file, std::optional<uint64_t> offset, std::string bytes) {
  return run(write_to(file->shared_from_this(), offset, std::move(bytes)));
}

Result<std::string> Mount::read(File* file) { return run(read_all(file->shared_from_this())); }

Status Mount::try_lock(File* file) {
  pb::FileLock lock;
  lock.set_whole_file(true);
  lock.set_type(pb::FileLock::EXCLUSIVE);
  lock.set_last(UINT64_MAX);
  lock.set_owner(lock_owner);
  return run(client_.locks.try_lock(file->shared_from_this(), std::move(lock)));
}

Status Mount::unlock(File* file) {
  return run(client_.locks.unlock_all(file->shared_from_this(), true, lock_owner));
}

Status Mount::close(File* file) {
  Status flushed = run(file->publish());
  process_.enter([&] {
    file->remove_writer();
    open_.erase(std::ranges::find(open_, file, &client::FileRef::get));
  });
  return flushed;
}

Result<std::string> Mount::content_of(Name name) {
  WEFT_ASSIGN(const InodeId inode, lookup(std::move(name)));
  WEFT_ASSIGN(File * file, open(inode));
  Result<std::string> content = read(file);
  WEFT_TRY(close(file));
  return content;
}

Status SteppedStore::step() const {
  const Process& shard = *Process::current();
  if (on_step && shard.alive()) on_step();
  return shard.alive() ? Status() : fail(EIO, "the shard has crashed");
}

Status SteppedStore::write(const Batch& batch) {
  WEFT_TRY(step());
  WEFT_TRY(memory.write(batch));
  return step();
}

Task<Status> SteppedStore::sync() {
  WEFT_CO_TRY(step());
  WEFT_CO_TRY(co_await memory.sync());
  co_return step();
}

Cluster::Cluster(uint64_t seed, Settings settings, Shape shape)
    : settings_(settings),
      metas_(shard_count * settings.copies),
      servers_(shape.servers),
      simulation_(seed) {
  simulation_.set_drift(shape.drift);
  log::set_level(number_from("WEFT_SEED") ? log::Level::info : log::Level::off);
  restart();
  simulation_.run_for(1500ms);  // Every server has joined, and has heard of the others.
}

void Cluster::restart(std::string_view except) {
  const auto is_due = [except](const Process* process) {
    return process == nullptr || (!process->alive() && process->name() != except);
  };
  if (is_due(coordinator_)) {
    coordinator_ = &simulation_.start(std::string(coordinator_address));
    run_coordinator(*coordinator_, settings_, map_store_, servers_.size());
  }
  for (uint32_t id = 0; id < servers_.size(); ++id) {
    auto& [disk, index, process] = servers_[id];
    if (!is_due(process)) continue;
    process = &simulation_.start(fmt::format("storage{}", id));
    run_storage(*process, settings_, id, *disk, *index);
  }
  for (uint32_t id = 0; id < metas_.size(); ++id) {
    auto& [store, process] = metas_[id];
    if (!is_due(process)) continue;
    process = &simulation_.start(fmt::format("shard{}", id));
    run_shard(*process, settings_, id, ShardId{id % shard_count}, *store);
  }
}

ClusterMap Cluster::map() const {
  pb::ClusterMap message;
  const auto stored = map_store_.contents().find("M");
  WEFT_ASSERT(stored == map_store_.contents().end() || message.ParseFromString(stored->second));
  return ClusterMap(std::move(message));
}

std::pair<Process*, ClusterView*> Cluster::connect(const Key& key) {
  const uint64_t number = clients_++;
  Process& process = simulation_.start(fmt::format("client{}", number));
  return {&process, &make_view(process, settings_, node_id(Role::client, number), key)};
}

Mount& Cluster::mount(const Key& key) {
  const auto [process, view] = connect(key);
  client::Client& client = make_client(*process, settings_, *view);
  must(simulation_.run(*process, client.start()));
  return mounts_.emplace_back(simulation_, *process, client);
}

void Cluster::make_network_lossy() {
  network().faults() = {.loss = 0.02, .duplication = 0.05, .reordering = 0.05};
}

void Cluster::cut_power(uint32_t shard) {
  metas_.at(shard).process->crash();
  store(shard).memory.drop_unsynced();
}

void Cluster::cut_all_power() {
  for (const Mount& mount : mounts_) mount.process().crash();
  for (uint32_t id = 0; id < metas_.size(); ++id) cut_power(id);
  for (auto& [disk, index, process] : servers_) {
    process->crash();
    disk->drop_unsynced();
    index->drop_unsynced();
  }
  coordinator_->crash();
  map_store_.drop_unsynced();
}

void Cluster::settle() {
  const Instant end = simulation_.now() + 2min;
  do {
    simulation_.run_for(500ms);
  } while (!is_settled() && simulation_.now() < end);
}

void Cluster::sync_shards() {
  for (auto& [store, process] : metas_) must(simulation_.run(*process, store->sync()));
}

std::vector<const Records*> Cluster::records() const {
  std::vector<const Records*> all;
  all.reserve(shard_count);
  const ClusterMap stored = settings_.copies > 1 ? map() : ClusterMap();
  for (uint32_t shard = 0; shard < shard_count; ++shard) {
    const pb::Copies* copies = stored.copies_of(ShardId{shard});
    all.push_back(&metas_[copies == nullptr ? shard : copies->members(0)].store->memory.contents());
  }
  return all;
}

Audit Cluster::audit() const { return sim::audit(records()); }

}  // namespace weft::sim
