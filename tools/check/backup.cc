#include "tools/check/backup.h"

#include "meta/shard_server.h"
#include "meta/store/keys.h"
#include "tools/check/backup_file.h"
#include "tools/check/snapshot.h"

namespace weft::check {
namespace {

namespace key = meta::key;

constexpr size_t frame_size = 256 * kib;
constexpr size_t framing_per_record = 16;

Task<Status> write_shard(Snapshot& snapshot, ShardId shard, BackupWriter& writer,
                         BackupSummary& summary) {
  pb::BackupFrame frame;
  frame.mutable_records()->set_shard(raw(shard));
  pb::RecordPage& page = *frame.mutable_records()->mutable_page();
  size_t size = 0;
  const auto add = [&](std::string_view stored, std::string_view value) -> Status {
    if (!is_backed_up(stored)) return {};
    summary.inodes += uint64_t{stored[0] == key::inode_tag};
    pb::RecordPage::Record& record = *page.add_records();
    record.set_key(stored.data(), stored.size());
    record.set_value(value.data(), value.size());
    size += stored.size() + value.size() + framing_per_record;
    if (size < frame_size) return {};
    WEFT_TRY(writer.add(frame));
    page.Clear();
    size = 0;
    return {};
  };
  WEFT_CO_TRY(co_await snapshot.scan(shard, "", add));
  co_return writer.add(frame);
}

Task<Status> write_all(BackupWriter* writer, BackupSummary* summary, Snapshot& snapshot) {
  if (!snapshot.failed().empty()) {
    co_return fail(EIO, R"(shard {} cannot finish a transaction; run "weft fsck")",
                   raw(snapshot.failed().begin()->shard));
  }
  summary->shards = snapshot.shards().size();
  pb::BackupFrame frame;
  pb::BackupFrame::Header& header = *frame.mutable_header();
  header.set_cluster(snapshot.cluster().endpoint().self().cluster);
  header.set_map_id(snapshot.cluster().map().message().id());
  header.set_shards(summary->shards);
  header.set_store_format(ShardServer::identity(header.cluster(), {}).format_version);
  header.set_unix_seconds(wall_time().time_since_epoch() / 1s);
  WEFT_CO_TRY(writer->add(frame));
  for (const ShardId shard : snapshot.shards()) {
    WEFT_CO_TRY(co_await write_shard(snapshot, shard, *writer, *summary));
  }
  co_return {};
}

}  // namespace

// The snapshot has carried out the intents that were decided, and the others count as aborted.
bool is_backed_up(std::string_view key) {
  constexpr std::array dropped{'V',
                               'L',
                               key::session_tag,
                               key::reply_tag,
                               key::intent_tag,
                               key::decision_tag,
                               key::migration_tag};
  return !key.empty() && std::ranges::count(dropped, key[0]) == 0;
}

Task<Result<BackupSummary>> back_up(ClusterView* cluster, std::string path) {
  BackupWriter writer(std::move(path));
  WEFT_CO_TRY(writer.open());
  BackupSummary summary;
  WEFT_CO_TRY(co_await Snapshot::with(*cluster, std::bind_front(write_all, &writer, &summary)));
  WEFT_CO_TRY(writer.finish());
  summary.bytes = writer.size();
  co_return summary;
}

}  // namespace weft::check
