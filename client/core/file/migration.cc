#include "client/core/file/migration.h"

#include "client/core/client.h"
#include "common/proto/migration_methods.h"

namespace weft::client {
namespace {

constexpr uint64_t longest_step = 64 * mib;

// Each takes a buffer while it is read. A chunk of the narrowest stripes has this many.
constexpr int pieces_per_read = 16;

constexpr Duration retry_interval = 1s;

Failure changed() { return fail(ECANCELED, "the file changed while it was copied"); }

}  // namespace

// Once the session has ended, the shard needs no telling.
Task<> tell_abandoned(Session* session, SessionId id, ShardId shard, uint64_t token) {
  pb::AbandonMigrationRequest request;
  request.set_token(token);
  while (session->id() == id) {
    const auto told = co_await session->call(method::abandon_migration, shard, request);
    if (!told.failed_with(ETIMEDOUT) && !told.failed_with(EIO)) break;
    co_await sleep_for(retry_interval);
  }
}

Migration::Migration(Client& client, FileRef file, pb::LayoutSpec layout, bool inherited)
    : client_(client),
      file_(std::move(file)),
      layout_(std::move(layout)),
      inherited_(inherited),
      session_(client.session.id()),
      token_(client.session.new_token()),
      reader_(client.targets, [] { return nullptr; }),
      writer_(client.targets, client.session, [this] { return shared_from_this(); }) {
  reader_.work_for(background_work);
  writer_.work_for(background_work);
}

Task<Result<pb::MigrationProgress>> Migration::step(uint64_t max_bytes) {
  const auto turn = co_await stepping_.acquire();
  if (ended_) co_return fail(EINVAL, "the migration has ended");
  const Status advanced =
      co_await advance(round_up(std::clamp(max_bytes, block_size, longest_step), block_size));
  if (advanced) {
    ended_ = progress_.state() != pb::MigrationProgress::COPYING;
    co_return progress_;
  }
  end();
  // Whatever went wrong then was only a consequence.
  WEFT_CO_TRY(check_current());
  co_return advanced.failed_with(ESTALE) && from_ ? changed() : fail(advanced.error());
}

Task<> Migration::abandon() {
  const auto turn = co_await stepping_.acquire();
  if (!ended_) end();
}

void Migration::end() {
  ended_ = true;
  spawn(tell_abandoned(&client_.session, client_.session.id(), home_of(file_->id()), token_));
}

Task<Status> Migration::advance(uint64_t max_bytes) {
  if (!from_) WEFT_CO_TRY(co_await start());
  if (!to_) {
    progress_.set_state(pb::MigrationProgress::UNNEEDED);
    co_return {};
  }
  for (const uint64_t limit = progress_.copied_bytes() + max_bytes; !is_copied();) {
    WEFT_CO_TRY(check_current());
    if (const auto& error = writer_.receipt().error) co_return fail(*error);
    if (left_.ranges.empty()) {
      WEFT_CO_ASSIGN(left_, co_await client_.targets.find_allocated(from_, left_.known_to));
    } else if (progress_.copied_bytes() < limit) {
      WEFT_CO_TRY(co_await copy_next(limit - progress_.copied_bytes()));
    } else {
      co_return {};
    }
  }
  co_return co_await finish();
}

Task<Status> Migration::start() {
  WEFT_CO_TRY(check_spec(layout_));
  WEFT_CO_TRY(co_await file_->publish());
  pb::StartMigrationRequest request;
  request.set_inode(raw(file_->id()));
  request.set_token(token_);
  *request.mutable_layout() = layout_;
  request.set_inherited(inherited_);
  WEFT_CO_ASSIGN(const auto reply, co_await client_.session.call(method::start_migration,
                                                                 home_of(file_->id()), request));
  WEFT_CO_TRY(check_layout(reply.from().layout()));
  from_ = std::make_shared<const pb::Inode>(reply.from());
  if (!reply.has_to()) co_return {};
  WEFT_CO_TRY(check_layout(reply.to().layout()));
  to_ = std::make_shared<const pb::Inode>(reply.to());
  progress_.set_total_bytes(std::min(from_->allocated_bytes(), from_->size()));
  // Or writes that a power cut has taken would be copied as holes, and pass for synced.
  co_return co_await client_.targets.sync(from_->unsynced());
}

// A file that lives in its inode or in an object stays there, and has the layout for later.
bool Migration::is_copied() const {
  return from_->content() != pb::Inode::STRIPED ||
         (left_.ranges.empty() && left_.known_to >= from_->size());
}

Task<Status> Migration::copy_next(uint64_t max_bytes) {
  const auto [start, range_end] = *left_.ranges.begin();
  uint64_t end = start;
  for (int i = 0; i < pieces_per_read && end < range_end; ++i) {
    end = piece_at(from_->layout(), end).end();
  }
  end = std::min({end, range_end, start + max_bytes});
  left_.ranges.erase(start);
  if (end < range_end) left_.ranges.emplace(end, range_end);

  ReadPattern none;
  WEFT_CO_ASSIGN(std::vector<Bytes> parts, co_await reader_.read(from_, start, end, {}, none));
  for (uint64_t offset = start; Bytes & part : parts) {
    const uint64_t length = part.view.size();
    WEFT_CO_TRY(co_await writer_.add(to_, offset, std::exchange(part, {})));
    offset += length;
  }
  writer_.send_all();  // Nothing would take an idle run's buffer back from us.
  progress_.set_copied_bytes(progress_.copied_bytes() + (end - start));
  progress_.set_total_bytes(std::max(progress_.total_bytes(), progress_.copied_bytes()));
  co_return {};
}

Task<Status> Migration::finish() {
  co_await writer_.drain();
  const WriteBehind::Receipt& receipt = writer_.receipt();
  if (receipt.error) co_return fail(*receipt.error);
  WEFT_CO_TRY(co_await client_.targets.sync(receipt.marks));
  WEFT_CO_TRY(check_current());

  pb::FinishMigrationRequest request;
  request.set_inode(from_->id());
  request.set_token(token_);
  request.set_from_data_id(from_->data_id());
  request.set_from_data_version(from_->data_version());
  request.set_allocated_bytes(receipt.added_bytes);
  WEFT_CO_TRY(co_await file_->finish_migration(std::move(request)));
  progress_.set_state(pb::MigrationProgress::MIGRATED);
  progress_.set_total_bytes(progress_.copied_bytes());
  co_return {};
}

// This only saves work. The shard has the last word.
Status Migration::check_current() const {
  if (client_.session.id() != session_) {
    return fail(ECANCELED, "the mount's session ended while the file was copied");
  }
  const pb::Inode& latest = *file_->inode();
  if (!from_ || latest.version() <= from_->version()) return {};
  const bool same_data = latest.data_id() == from_->data_id();
  if (same_data && latest.data_version() == from_->data_version()) return {};
  return changed();
}

}  // namespace weft::client
