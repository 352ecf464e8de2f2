#include "client/core/client.h"
#include "client/core/file/tier.h"
#include "common/layout/content.h"
#include "common/posix/time.h"

namespace weft::client {

Task<Result<size_t>> File::write(std::optional<uint64_t> offset, Bytes bytes) {
  if (offset >= max_file_size) co_return fail(EFBIG);
  WEFT_CO_ASSIGN(const auto turn,
                 co_await begin_write(offset ? pb::Hold::SHARED_WRITE : pb::Hold::EXCLUSIVE_WRITE));
  const uint64_t start = offset.value_or(size());
  if (start >= max_file_size) co_return fail(EFBIG);
  bytes.view = bytes.view.substr(0, max_file_size - start);
  const size_t length = bytes.view.size();
  if (length == 0) co_return 0;

  const bool stays_inline = inline_content() != nullptr && start + length <= max_inline_size;
  if (inline_content() != nullptr && !stays_inline) WEFT_CO_TRY(co_await leave_inode());
  if (spending_.is_limited()) {
    WEFT_CO_TRY(co_await spending_.admit_write(inode_, start, start + length));
  }
  if (stays_inline) {
    std::string& content = edit_inline_content();
    content.resize(std::max<size_t>(content.size(), start + length));
    content.replace(start, length, bytes.view);
  } else {
    const Status added = co_await write_behind_.add(inode_, start, std::move(bytes));
    if (!added) {
      note_write(0);  // Part of it may be on its way.
      co_return fail(added.error());
    }
  }
  note_write(start + length);
  co_return length;
}

// A fetch is awaited without the turn, which a recall of our hold needs.
Task<Result<Mutex::Permit>> File::begin_write(Hold::Mode mode) {
  for (int fetches = 0; fetches < max_fetches; ++fetches) {
    {
      Mutex::Permit turn = co_await writing_.acquire();
      WEFT_CO_TRY(co_await prepare_to_write(mode));
      if (!is_released(*inode_)) co_return turn;
    }
    WEFT_CO_TRY(co_await fetch());
  }
  co_return never_resident(id());
}

Task<Status> File::prepare_to_write(Hold::Mode mode, bool keeps_bytes) {
  WEFT_CO_TRY(health());
  if (hold_.allows(mode, keeps_bytes)) co_return {};
  WEFT_CO_TRY(co_await publish());
  auto reply = co_await hold_.acquire(mode, keeps_bytes);
  // With nothing buffered and nothing locked, a new session is as good as the old one.
  if (reply.failed_with(EKEYEXPIRED) && health()) {
    reply = co_await hold_.acquire(mode, keeps_bytes);
  }
  if (!reply) co_return fail(reply.error());
  client_.metadata.absorb(reply->facts(), MetadataCache::Source::read);
  spending_.hear(reply->standings());
  co_return health();
}

Task<Status> File::give_up_writing(uint64_t token, bool for_seal) {
  if (!hold_.is_write_token(token)) co_return {};
  const auto turn = co_await writing_.acquire();
  if (!hold_.is_write_token(token)) co_return {};
  if (for_seal && spending_.has_open_grants()) co_return fail(EBUSY);  // The shard asks again.
  std::ignore = co_await publish();  // A failure is kept for close.
  hold_.stop_writing();
  co_return {};
}

std::string& File::edit_inline_content() {
  if (!unpublished_.inline_data) unpublished_.inline_data = inode_->inline_data();
  return *unpublished_.inline_data;
}

Task<Status> File::leave_inode() {
  const auto content = std::make_shared<const std::string>(*inline_content());
  WEFT_CO_TRY(co_await write_behind_.add(inode_, 0, {.view = *content, .owner = content}));
  unpublished_.striped = true;
  unpublished_.inline_data.reset();
  note_write(0);
  co_return {};
}

void File::note_write(uint64_t end) {
  written_ = true;
  ++unpublished_.count;
  unpublished_.end = std::max(unpublished_.end, end);
  unpublished_.admitted = spending_.admitted();
  unpublished_.time = file_time_now();
  read_ahead_.clear();
  // A session that ended during the write took the right to make it.
  if (hold_.mode() == pb::Hold::OPEN) session_lost();
}

Task<Status> File::allocate(uint64_t offset, uint64_t length, bool zero, bool keep_size) {
  if (offset > max_file_size || length > max_file_size - offset) co_return fail(EFBIG);
  WEFT_CO_ASSIGN(const auto turn, co_await begin_write(pb::Hold::SHARED_WRITE));

  if (inline_content() != nullptr) {
    std::string& content = edit_inline_content();
    if (zero && offset < content.size()) {
      std::fill_n(&content[offset], std::min<size_t>(length, content.size() - offset), '\0');
    }
  } else if (zero) {
    co_await write_behind_.drain(offset, offset + length);
    const auto replies = co_await client_.targets.punch(inode_, offset, length);
    if (!replies) {
      note_write(0);
      co_return fail(replies.error());
    }
    for (const pb::WriteReply& reply : *replies) write_behind_.receipt().add(reply);
  }
  note_write(keep_size ? 0 : offset + length);
  co_return co_await publish();
}

}  // namespace weft::client
