#include "common/kv/rocks_store.h"

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>

#include "common/kv/record.h"
#include "common/kv/rocks_database.h"
#include "common/runtime/units.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

Result<Descriptor> lock_directory(const std::string& dir) {
  std::error_code error;
  fs::create_directories(dir, error);
  if (error) return fail(error.value(), "cannot make {}: {}", dir, error.message());
  Descriptor directory(::open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory) return fail_errno("cannot open " + dir);
  if (::flock(directory.get(), LOCK_EX | LOCK_NB) == 0) return directory;
  if (errno != EWOULDBLOCK) return fail_errno("cannot lock " + dir);
  return fail(EBUSY, "another server holds {}; stop it, or give this one a directory of its own",
              dir);
}

// Makes the names that lead to a new store durable, as far up as we may read.
void sync_ancestors(const std::string& dir) {
  std::error_code error;
  for (fs::path path = fs::canonical(dir, error); path.has_relative_path();) {
    path = path.parent_path();
    const Descriptor parent(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!parent || ::fsync(parent.get()) != 0) return;
  }
}

}  // namespace

class RocksStore::Snapshot final : public KvStore {
 public:
  Snapshot(std::shared_ptr<RocksDatabase> database, uint64_t number)
      : database_(std::move(database)), number_(number) {}
  ~Snapshot() override { database_->release(number_); }

  Result<std::optional<std::string>> get(std::string_view key) override {
    return database_->get(number_, key);
  }
  Status scan(std::string_view prefix, std::string_view from, const Visitor& visit) override {
    return database_->scan(number_, prefix, from, visit);
  }
  Status write(const Batch& /*batch*/) override { return fail(EROFS); }
  Task<Status> sync() override { co_return {}; }

 private:
  std::shared_ptr<RocksDatabase> database_;
  uint64_t number_;
};

Result<std::unique_ptr<RocksStore>> RocksStore::open(const std::string& dir, BlockingPool& pool,
                                                     uint64_t memory_bytes,
                                                     const StoreIdentity& expected) {
  WEFT_ASSIGN(Descriptor lock, lock_directory(dir));
  const bool exists = ::faccessat(lock.get(), "CURRENT", F_OK, 0) == 0;
  const auto database = std::make_shared<RocksDatabase>(dir, std::move(lock), memory_bytes);
  std::unique_ptr<RocksStore> store(new RocksStore(database, pool));
  if (exists) {
    WEFT_TRY(database->open(RocksDatabase::Mode::read_only));
    if (const Status ours = check_identity(*store, expected); !ours) {
      return fail(ours.error().code, "{}: {}", dir, ours.error().message());
    }
  } else {
    WEFT_TRY(database->check_reaches(0));
  }
  WEFT_TRY(database->open(RocksDatabase::Mode::writable));
  if (!exists) sync_ancestors(dir);
  return store;
}

Result<std::optional<pb::StoreIdentity>> RocksStore::identify(const std::string& dir) {
  if (::access((dir + "/CURRENT").c_str(), F_OK) != 0) return std::nullopt;
  RocksDatabase database(dir, Descriptor(), mib);
  WEFT_ASSIGN(const std::optional<std::string> value, database.get(0, identity_key));
  if (!value) return std::nullopt;
  WEFT_ASSIGN(pb::StoreIdentity identity, parse_record<pb::StoreIdentity>(*value));
  return identity;
}

RocksStore::RocksStore(std::shared_ptr<RocksDatabase> database, BlockingPool& pool)
    : database_(std::move(database)), pool_(pool) {}

RocksStore::~RocksStore() = default;

Result<std::optional<std::string>> RocksStore::get(std::string_view key) {
  return database_->get(0, key);
}

Status RocksStore::scan(std::string_view prefix, std::string_view from, const Visitor& visit) {
  return database_->scan(0, prefix, from, visit);
}

Result<std::unique_ptr<KvStore>> RocksStore::snapshot() {
  WEFT_ASSIGN(const uint64_t number, database_->take_snapshot());
  return std::make_unique<Snapshot>(database_, number);
}

Status RocksStore::write(const Batch& batch) {
  if (batch.changes.empty()) return {};
  WEFT_TRY(database_->write(batch));
  ++written_;
  return {};
}

Status RocksStore::check_room(uint64_t reserve_bytes) {
  return database_->check_room(reserve_bytes);
}

Task<Status> RocksStore::sync() {
  const uint64_t wanted = written_;
  while (syncing_ && synced_ < wanted) co_await sync_ended_.wait();
  if (synced_ >= wanted) co_return {};

  WEFT_CO_TRY(database_->for_writing());
  const uint64_t covered = written_;
  syncing_ = true;
  const Status status = co_await pool_.run([database = database_] { return database->sync_log(); });
  syncing_ = false;
  if (status) synced_ = covered;
  sync_ended_.wake_all();
  co_return status;
}

}  // namespace weft
