#pragma once

#include <deque>
#include <list>

#include "client/core/client.h"
#include "tests/fakes/fake_disk.h"
#include "tests/fakes/simulation.h"
#include "tests/sim/audit.h"
#include "tools/sim/core/memory_store.h"

namespace weft::sim {

// The seeds from 1 to `count`. WEFT_SEEDS sets another count, WEFT_FIRST_SEED another start, and
// WEFT_SEED picks one to replay.
std::vector<uint64_t> seeds(uint64_t count);
std::string replay_hint(uint64_t seed);

// The value of a step that only prepares a test, which cannot go on without it.
template <class T>
T must(Result<T> result, std::source_location where = std::source_location::current()) {
  if (!result) assertion_failed(result.error().message().c_str(), where);
  return *std::move(result);
}

// 0 for success.
template <class T>
int errno_of(const Result<T>& result) {
  return result ? 0 : result.error().code;
}

// Gives the inode that it made, if any.
Task<Result<InodeId>> perform(client::Client* client, Operation operation);
Task<Status> write_to(client::FileRef file, std::optional<uint64_t> offset, std::string bytes);
Task<Result<std::string>> read_all(client::FileRef file);

// A client, with calls that run the simulation until they return. Files stay open until they are
// closed or the client dies.
class Mount : Pinned {
 public:
  using File = client::File;

  Mount(Simulation& simulation, Process& process, client::Client& client)
      : simulation_(simulation), process_(process), client_(client) {}

  [[nodiscard]] Process& process() const { return process_; }
  [[nodiscard]] client::Client& client() const { return client_; }

  template <class T>
  T run(Task<T> task) {
    return simulation_.run(process_, std::move(task));
  }

  Result<InodeId> perform(Operation operation);
  Result<InodeId> lookup(Name name);
  Result<client::Attributes> stat(InodeId inode);
  Status chmod(InodeId inode, uint32_t mode);
  Result<uint64_t> used_bytes();

  // Every name below the root, as listings show them.
  Result<Names> walk();

  // A striped file lies on every target, in 64 KiB stripes. Others have the stock layout.
  Result<File*> create(Name name, bool striped);
  Result<File*> open(InodeId inode);
  Status write(File* file, std::optional<uint64_t> offset, std::string bytes);
  Result<std::string> read(File* file);
  Status try_lock(File* file);
  Status unlock(File* file);
  Status close(File* file);

  // Looks the name up, opens it, reads all of it and closes it.
  Result<std::string> content_of(Name name);

 private:
  File* keep(client::FileRef file);

  Simulation& simulation_;
  Process& process_;
  client::Client& client_;
  std::list<client::FileRef>& open_ = process_.make<std::list<client::FileRef>>();
};

// A shard's store, which reports the instants before and after each write and each sync.
class SteppedStore final : public KvStore {
 public:
  Result<std::optional<std::string>> get(std::string_view key) override { return memory.get(key); }
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    return memory.scan(prefix, from, visit);
  }
  Status write(const Batch& batch) override;
  Task<Status> sync() override;
  Result<std::unique_ptr<KvStore>> snapshot() override { return memory.snapshot(); }

  MemoryStore memory;
  std::function<void()> on_step;  // May crash the shard, whose store then changes no more.

 private:
  Status step() const;
};

// The real coordinator, shards, storage servers and clients, on the fakes.
class Cluster : Pinned {
 public:
  static constexpr uint32_t shard_count = 3;

  struct Shape {
    uint32_t servers = 2;
    double drift = 0;
  };

  // Meta server N holds a copy of shard N % shard_count.
  struct MetaHost {
    std::unique_ptr<SteppedStore> store = std::make_unique<SteppedStore>();
    Process* process = nullptr;
  };
  struct StorageHost {
    std::unique_ptr<FakeDisk> disk = std::make_unique<FakeDisk>();
    std::unique_ptr<MemoryStore> index = std::make_unique<MemoryStore>();
    Process* process = nullptr;
  };

  explicit Cluster(uint64_t seed, Settings settings = {}) : Cluster(seed, settings, Shape()) {}
  Cluster(uint64_t seed, Settings settings, Shape shape);

  Simulation& simulation() { return simulation_; }
  FakeNetwork& network() { return simulation_.network(); }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  SteppedStore& store(uint32_t shard) { return *metas_.at(shard).store; }
  Process& shard(uint32_t shard) { return *metas_.at(shard).process; }
  std::vector<MetaHost>& metas() { return metas_; }
  std::vector<StorageHost>& servers() { return servers_; }
  Process& coordinator() { return *coordinator_; }

  // As the coordinator has stored it.
  [[nodiscard]] ClusterMap map() const;

  Mount& mount(const Key& key = Key().client_key({.name = "client", .serial = 1}));

  // A node that sends what it likes.
  std::pair<Process*, ClusterView*> connect(const Key& key);
  void make_network_lossy();

  // The worst power cuts, in which nothing unsynced is kept. The second takes the clients too.
  void cut_power(uint32_t shard);
  void cut_all_power();

  // Starts every service that is down, or every one but that.
  void restart(std::string_view except = "");

  // Runs until the shards have finished their background work, and gives up after two minutes.
  void settle();
  [[nodiscard]] bool is_settled() const { return !has_work_left(records()); }
  void sync_shards();

  [[nodiscard]] Audit audit() const;

 private:
  [[nodiscard]] std::vector<const Records*> records() const;

  Settings settings_;
  MemoryStore map_store_;
  Process* coordinator_ = nullptr;
  std::vector<MetaHost> metas_;
  std::vector<StorageHost> servers_;
  Simulation simulation_;
  std::deque<Mount> mounts_;
  uint64_t clients_ = 0;
};

}  // namespace weft::sim
