#include "client/core/client.h"
#include "common/layout/content.h"

namespace weft::client {
namespace {

Failure loss_of(const pb::Inode& inode) {
  return fail(EIO, R"(the bytes of inode {} are lost; see "weft fsck")", inode.id());
}

}  // namespace

// ESTALE says that the file was truncated or migrated under the attempt, so it has a newer inode.
template <class Value, class Attempt>
Task<Result<Value>> File::until_current(Attempt attempt) {
  const Instant deadline = now() + client_.settings.deadline;
  while (true) {
    const uint64_t version = inode_->version();
    Result<Value> value = co_await attempt();
    if (!value.failed_with(ESTALE) || now() >= deadline) co_return value;
    WEFT_CO_TRY(co_await refresh());
    if (inode_->version() == version) co_await sleep_for(10ms);
  }
}

Task<Result<std::vector<Bytes>>> File::read(uint64_t offset, uint64_t length,
                                            ReadPattern& pattern) {
  ReadPattern::Forecast forecast = pattern.advance(offset, length, client_.settings.read_ahead);
  return until_current<std::vector<Bytes>>(
      [this, offset, length, &pattern, first = std::move(forecast)] mutable {
        return read_once(offset, length, std::exchange(first, {}), pattern);
      });
}

Task<Result<std::vector<Bytes>>> File::read_once(uint64_t offset, uint64_t length,
                                                 ReadPattern::Forecast forecast,
                                                 ReadPattern& pattern) {
  // The size first: every write below it is then among those that are waited for.
  const uint64_t known_size = size();
  if (!write_behind_.idle()) co_await write_behind_.drain(offset, offset + length);
  const uint64_t end = std::min({offset + length, known_size, size()});
  if (offset >= end) co_return std::vector<Bytes>();
  if (const auto& receipt = write_behind_.receipt(); receipt.error && end > receipt.first_lost) {
    co_return fail(EIO, "{}", receipt.error->message());
  }

  if (const std::string* content = inline_content()) {
    const auto bytes = std::make_shared<std::string>(end - offset, '\0');
    if (offset < content->size()) content->copy(bytes->data(), bytes->size(), offset);
    co_return std::vector{Bytes{.view = *bytes, .owner = bytes}};
  }
  if (is_lost(*inode_)) co_return loss_of(*inode_);
  if (is_released(*inode_)) {
    WEFT_CO_TRY(co_await fetch());
    co_return co_await read_once(offset, length, std::move(forecast), pattern);
  }
  if (!write_behind_.idle()) forecast = {};
  co_return co_await read_ahead_.read(inode_, offset, end, std::move(forecast), pattern);
}

void File::prefetch() {
  if (inode_->content() != pb::Inode::STRIPED || !write_behind_.idle()) return;
  read_ahead_.prefetch(inode_, {.end = chunk_size});
}

// The inode says nothing of writes that we have not published, or failed to.
DataCache* File::data_cache() const {
  if (skips_cache_ || written_ || hold_.mode() != pb::Hold::OPEN) return nullptr;
  return client_.data_cache.get();
}

void File::skip_cache() {
  skips_cache_ = true;
  read_ahead_.clear();
}

Task<Result<pb::WarmProgress>> File::warm(pb::WarmStep step) {
  if (!client_.data_cache) co_return fail(ENODEV, "the mount has no cache");
  if (!S_ISREG(inode_->mode())) co_return fail(EINVAL, "it is not a regular file");
  co_return co_await until_current<pb::WarmProgress>([&] { return warm_once(step); });
}

Task<Result<pb::WarmProgress>> File::warm_once(pb::WarmStep step) {
  WEFT_CO_TRY(co_await fetch());
  if (is_lost(*inode_)) co_return loss_of(*inode_);
  DataCache* cache = data_cache();
  if (cache == nullptr) co_return fail(EBUSY, "it is being written on this node");
  if (inode_->content() == pb::Inode::STRIPED) co_return co_await cache->warm(inode_, step);
  pb::WarmProgress progress;  // Its bytes come with its inode.
  progress.set_present_bytes(std::min(step.length(), size() - std::min(step.offset(), size())));
  co_return progress;
}

Task<Result<uint64_t>> File::seek(uint64_t offset, bool to_hole) {
  if (unpublished_.count > 0) WEFT_CO_TRY(co_await publish());
  WEFT_CO_TRY(co_await refresh());
  co_return co_await until_current<uint64_t>([=, this] { return seek_once(offset, to_hole); });
}

Task<Result<uint64_t>> File::seek_once(uint64_t offset, bool to_hole) {
  const uint64_t end = size();
  if (offset >= end) co_return fail(ENXIO);
  // Or a copy would take a lost or released file for holes.
  if (inode_->content() == pb::Inode::OBJECT) co_return to_hole ? end : offset;

  uint64_t found = 0;
  if (const std::string* content = inline_content()) {
    const uint64_t data_end = round_up(content->size(), block_size);
    found = std::max(offset, data_end);
    if (!to_hole) found = offset < data_end ? offset : end;
  } else {
    Targets& targets = client_.targets;
    WEFT_CO_ASSIGN(found, co_await (to_hole ? targets.find_hole(inode_, offset)
                                            : targets.find_data(inode_, offset)));
  }
  if (!to_hole && found >= end) co_return fail(ENXIO);
  co_return std::min(found, end);
}

}  // namespace weft::client
