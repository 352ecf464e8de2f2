#include <filesystem>

#include "common/kv/record.h"
#include "common/kv/rocks_store.h"
#include "meta/records.pb.h"
#include "meta/restored_instance.h"
#include "meta/shard_server.h"
#include "meta/store/keys.h"
#include "tools/check/backup.h"
#include "tools/check/backup_file.h"
#include "tools/cluster/folder.h"
#include "tools/host/files.h"

namespace weft::check {
namespace {

namespace fs = std::filesystem;
namespace key = meta::key;

constexpr uint64_t store_memory = 64 * mib;

// More than a shard mints, on average. The margin is for restarts, each of which skips some.
constexpr uint64_t ids_per_second = uint64_t{1} << 18;
constexpr uint64_t id_margin = uint64_t{1} << 30;

// Where the counters go on. A very old backup gives up only a quarter of what is left, so that the
// cluster can live on; the shard then looks at what the targets have, too.
uint64_t first_safe_id(uint64_t backup_limit, uint64_t replaced_limit, uint64_t elapsed_seconds) {
  const uint64_t most = (key::counter_end - backup_limit) / 4;
  const uint64_t guess = id_margin + (std::min(elapsed_seconds, most) * ids_per_second);
  return std::min(std::max(backup_limit + std::min(guess, most), replaced_limit), key::counter_end);
}

// One metadata server's directory, on its way to the backup's state.
class Replacement : Pinned {
 public:
  Replacement(const Config& config, Config::Meta meta)
      : config_(config),
        meta_(std::move(meta)),
        identity_(ShardServer::identity(config.cluster, meta_.shard)),
        current_(meta_.dir + "/store"),
        draft_(meta_.dir + "/store.restoring") {}

  ~Replacement() {
    if (!store_) return;
    store_.reset();
    std::error_code ignored;
    fs::remove_all(draft_, ignored);
  }

  [[nodiscard]] ShardId shard() const { return meta_.shard; }

  // Keeps the server from starting, and learns what can be learned from the store that it has.
  Status claim(BlockingPool& pool, const pb::BackupFrame::Header& header) {
    WEFT_ASSIGN(const Service service, find_service(config_, node_id(Role::meta, meta_.id)));
    WEFT_ASSIGN(locks_, service.take_dirs());
    std::error_code error;
    if (!fs::exists(current_ + "/CURRENT", error)) return {};
    const auto old = RocksStore::open(current_, pool, store_memory, identity_);
    if (old.failed_with(EIO)) return {};  // It is damaged, which is what a backup is for.
    if (!old) return fail(old.error());
    const auto membership = membership_of(**old);
    if (membership && membership->map_id != 0 && membership->map_id != header.map_id()) {
      return fail(EINVAL, "the backup is of another cluster, though that was named {} too",
                  config_.cluster);
    }
    const auto head = get_record<pb::LogHead>(**old, make_key(key::head_tag));
    if (head && *head) replaced_limit_ = (*head)->id_limit();
    return {};
  }

  Status begin(BlockingPool& pool) {
    std::error_code error;
    fs::remove_all(draft_, error);
    if (error) return fail(error.value(), "cannot remove {}: {}", draft_, error.message());
    WEFT_ASSIGN(store_, RocksStore::open(draft_, pool, store_memory, identity_));
    return {};
  }

  Status add(const pb::RecordPage& page) {
    Batch batch;
    for (const auto& record : page.records()) {
      if (is_backed_up(record.key())) batch.put(record.key(), record.value());
    }
    return store_->write(batch);
  }

  Status complete(EventLoop& loop, const pb::BackupFrame::Header& header, int64_t unix_seconds) {
    WEFT_ASSIGN(auto head, get_record<pb::LogHead>(*store_, make_key(key::head_tag)));
    if (!head || head->id_limit() > key::counter_end) {
      return fail(EBADMSG, "the backup lacks shard {}", raw(meta_.shard));
    }
    const int64_t made = std::clamp<int64_t>(header.unix_seconds(), 0, unix_seconds);
    head->set_id_limit(first_safe_id(head->id_limit(), replaced_limit_, unix_seconds - made));
    // So nothing is swept: what was written since the backup stays until fsck is told to repair.
    head->set_next_id(head->id_limit());

    pb::StoreIdentity identity;
    identity.set_format_version(header.store_format());
    identity.set_cluster(identity_.cluster);
    identity.set_owner(identity_.owner);
    identity.set_instance(restored_instance(random_u64()));
    identity.set_map_id(header.map_id());
    Batch batch;
    batch.put("V", identity.SerializeAsString());
    batch.put(make_key(key::head_tag), head->SerializeAsString());
    batch.put(make_key(key::restored_tag), "");
    WEFT_TRY(store_->write(batch));
    return loop.run(store_->sync());
  }

  Result<RestoreSummary::Server> swap(int64_t unix_seconds) {
    store_.reset();
    RestoreSummary::Server done{.meta = meta_};
    if (std::error_code error; fs::exists(current_, error)) {
      do {
        done.aside = fmt::format("{}.replaced-{}", current_, unix_seconds++);
      } while (fs::exists(*done.aside, error));
      WEFT_TRY(rename_durably(current_, *done.aside));
    }
    WEFT_TRY(rename_durably(draft_, current_));
    return done;
  }

 private:
  const Config& config_;
  Config::Meta meta_;
  StoreIdentity identity_;
  std::string current_;
  std::string draft_;
  std::vector<Descriptor> locks_;
  uint64_t replaced_limit_ = 0;
  std::unique_ptr<RocksStore> store_;
};

Status check_header(const pb::BackupFrame::Header& header, const Config& config,
                    const std::string& path) {
  if (header.cluster() != config.cluster) {
    return fail(EINVAL, "{} is a backup of another cluster than {}", path, config.cluster);
  }
  for (const Config::Meta& meta : config.meta) {
    if (!config.is_partial() || raw(meta.shard) < header.shards()) continue;
    return fail(EINVAL, "{} holds {} shards, and {} lists shard {}", path, header.shards(),
                config.path, raw(meta.shard));
  }
  if (!config.is_partial() && header.shards() != config.shard_count()) {
    return fail(EINVAL, "{} holds {} shards, and {} lists {}", path, header.shards(), config.path,
                config.shard_count());
  }
  const uint32_t newest = ShardServer::identity(config.cluster, {}).format_version;
  if (header.store_format() > newest) {
    return fail(EPROTONOSUPPORT, "{} holds format version {}, and this weft reads up to {}", path,
                header.store_format(), newest);
  }
  return {};
}

}  // namespace

Result<RestoreSummary> restore(EventLoop& loop, const Config& config,
                               const std::vector<Config::Meta>& servers, const std::string& path) {
  WEFT_ASSIGN(const auto header, read_backup(path, [](const auto&) { return Status(); }));
  WEFT_TRY(check_header(header, config, path));
  WEFT_ASSIGN(const auto pool, BlockingPool::create(loop, 1));

  std::deque<Replacement> replacements;
  for (const Config::Meta& meta : servers) {
    WEFT_TRY(replacements.emplace_back(config, meta).claim(*pool, header));
  }
  for (Replacement& replacement : replacements) WEFT_TRY(replacement.begin(*pool));
  const auto add = [&replacements](const pb::BackupFrame::Records& records) -> Status {
    for (Replacement& replacement : replacements) {
      if (replacement.shard() == ShardId{records.shard()})
        WEFT_TRY(replacement.add(records.page()));
    }
    return {};
  };
  WEFT_ASSIGN(const auto again, read_backup(path, add));
  if (again.SerializeAsString() != header.SerializeAsString()) {
    return fail(EBUSY, "{} changed while it was read", path);
  }

  const int64_t unix_seconds = std::max<int64_t>(wall_time().time_since_epoch() / 1s, 0);
  for (Replacement& replacement : replacements) {
    WEFT_TRY(replacement.complete(loop, header, unix_seconds));
  }
  RestoreSummary summary{.unix_seconds = header.unix_seconds()};
  for (Replacement& replacement : replacements) {
    WEFT_ASSIGN(summary.restored.emplace_back(), replacement.swap(unix_seconds));
  }
  return summary;
}

}  // namespace weft::check
