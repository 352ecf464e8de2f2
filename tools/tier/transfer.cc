#include "tools/tier/transfer.h"

#include <cstring>

#include "common/layout/content.h"

namespace weft::tier {
namespace {

constexpr size_t reads_per_part = 4;

bool is_zeros(std::string_view bytes) {
  return bytes.front() == '\0' && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

Failure changed() { return fail(ECANCELED, "the file changed meanwhile"); }

}  // namespace

// The S3 threads share it, since they may outlast the coroutine.
struct Transfer::Part {
  Part(uint64_t at, uint64_t length) : offset(at) {
    bytes.resize_and_overwrite(length,
                               [length](char* /*data*/, size_t /*room*/) { return length; });
  }

  [[nodiscard]] std::array<std::span<const std::byte>, 1> source() const {
    return {std::as_bytes(std::span(bytes))};
  }
  [[nodiscard]] std::string_view chunk_at(uint64_t at) const {
    return std::string_view(bytes).substr(at, chunk_size);
  }

  void add_up() {
    sum = 0;
    for (uint64_t at = 0; at < bytes.size(); at += chunk_size) {
      const std::array pair{offset + at, weft::checksum(chunk_at(at))};
      sum += weft::checksum({reinterpret_cast<const char*>(pair.data()), sizeof pair});
    }
  }

  uint64_t offset;
  std::string bytes;
  uint64_t sum = 0;
};

// An empty file has one empty part.
Task<Status> Transfer::each_part(uint64_t size, Carry carry) {
  TaskGroup parts;
  for (uint64_t offset = 0; offset == 0 || offset < inode_->size(); offset += size) {
    Gate::Pass pass = co_await site_.memory.enter(size, &move_);
    if (failed_) break;
    auto part = std::make_shared<Part>(offset, std::min(size, inode_->size() - offset));
    parts.start(carry_part(&carry, std::move(part), std::move(pass)));
  }
  co_return co_await parts.join();
}

Task<Status> Transfer::carry_part(const Carry* carry, PartRef part, Gate::Pass /*pass*/) {
  Status status = check_current();
  if (status) status = co_await (*carry)(part);
  failed_ |= !status;
  checksum_ += part->sum;
  co_return status;
}

Status Transfer::check_current() const {
  const pb::Inode& latest = *file_->inode();
  if (latest.data_id() != inode_->data_id() || latest.data_version() != inode_->data_version() ||
      !is_same_copy(latest.object(), inode_->object())) {
    return changed();
  }
  return {};
}

// Before an object appears, so that it is seldom one of mixed versions.
Task<Status> Transfer::confirm() {
  WEFT_CO_TRY(co_await file_->refresh());
  co_return check_current();
}

Task<Status> Transfer::read_part(PartRef part) {
  if (inode_->content() == pb::Inode::INLINE) {
    std::ranges::fill(part->bytes, '\0');
    if (part->offset == 0) inode_->inline_data().copy(part->bytes.data(), part->bytes.size());
    co_return {};
  }
  Semaphore window(reads_per_part);
  TaskGroup reads;
  for (uint64_t at = 0; at < part->bytes.size();) {
    Piece piece = piece_at(inode_->layout(), part->offset + at);
    piece.length = std::min<uint64_t>(piece.length, part->bytes.size() - at);
    reads.start(read_piece(piece, &part->bytes[at], co_await window.acquire()));
    at += piece.length;
  }
  const Status read = co_await reads.join();
  co_return read.failed_with(ESTALE) ? changed() : read;
}

Task<Status> Transfer::read_piece(Piece piece, char* into, Semaphore::Permit /*turn*/) {
  WEFT_CO_ASSIGN(const client::Bytes bytes,
                 co_await site_.client.targets.read(inode_, piece, nullptr, requester()));
  bytes.view.copy(into, piece.length);
  co_return {};
}

Task<Result<std::string>> Transfer::upload(s3::Condition condition, s3::Metadata metadata) {
  WEFT_CO_ASSIGN(const uint64_t size, s3::part_size_for(inode_->size(), part_size, chunk_size));
  // Or writes that a power cut has taken would be archived as holes.
  WEFT_CO_TRY(co_await site_.client.targets.sync(inode_->unsynced()));
  if (inode_->size() <= size) {
    WEFT_CO_TRY(
        co_await each_part(size, std::bind_front(&Transfer::put_whole, this, condition, metadata)));
    co_return etag_;
  }

  const pb::ObjectStore& store = inode_->object().store();
  const auto create = [to = location_of(inode_->object()), metadata](s3::Client& client) {
    return client.create_upload(to, metadata);
  };
  WEFT_CO_ASSIGN(const s3::Upload upload, co_await site_.stores.ask(store, create));
  const Status put = co_await put_parts(upload, size, std::move(condition));
  if (put) co_return etag_;
  std::ignore = co_await site_.stores.ask(
      store, [upload](s3::Client& client) { return client.abort(upload); });
  co_return fail(put.error());
}

Task<Status> Transfer::put_whole(s3::Condition condition, s3::Metadata metadata, PartRef part) {
  WEFT_CO_TRY(co_await read_part(part));
  WEFT_CO_TRY(co_await confirm());
  const auto put = [to = location_of(inode_->object()), part, condition,
                    metadata](s3::Client& client) {
    part->add_up();
    return client.put(to, part->source(), condition, metadata);
  };
  WEFT_CO_ASSIGN(etag_, co_await site_.stores.ask(inode_->object().store(), put));
  site_.tally.written_bytes += part->bytes.size();
  co_return {};
}

Task<Status> Transfer::put_parts(s3::Upload upload, uint64_t size, s3::Condition condition) {
  WEFT_CO_TRY(co_await each_part(size, std::bind_front(&Transfer::put_part, this, upload, size)));
  WEFT_CO_TRY(co_await confirm());
  std::ranges::sort(sent_, {}, &s3::Part::number);
  const auto complete = [upload, parts = sent_, condition](s3::Client& client) {
    return client.complete(upload, parts, condition);
  };
  WEFT_CO_ASSIGN(etag_, co_await site_.stores.ask(inode_->object().store(), complete));
  co_return {};
}

Task<Status> Transfer::put_part(s3::Upload upload, uint64_t size, PartRef part) {
  WEFT_CO_TRY(co_await read_part(part));
  const auto number = static_cast<uint32_t>((part->offset / size) + 1);
  const auto put = [upload, number, part](s3::Client& client) {
    part->add_up();
    return client.upload_part(upload, number, part->source());
  };
  WEFT_CO_ASSIGN(s3::Part sent, co_await site_.stores.ask(inode_->object().store(), put));
  sent_.push_back(std::move(sent));
  site_.tally.written_bytes += part->bytes.size();
  co_return {};
}

Task<Status> Transfer::get_part(PartRef part) {
  const pb::ObjectCopy& object = inode_->object();
  const auto get = [from = location_of(object), etag = object.etag(), part](s3::Client& client) {
    const std::array into{std::as_writable_bytes(std::span(part->bytes))};
    Status got = client.get(from, etag, part->offset, into);
    if (got) part->add_up();
    return got;
  };
  WEFT_CO_TRY(co_await site_.stores.ask(object.store(), get));
  site_.tally.read_bytes += part->bytes.size();
  co_return {};
}

// A chunk of zeros stays a hole, so that a sparse file does not swell.
Task<Status> Transfer::write_part(client::InodeRef data, PartRef part) {
  WEFT_CO_TRY(co_await get_part(part));
  client::WriteBehind writer(site_.client.targets, site_.client.session, [] { return nullptr; });
  writer.work_for(requester());
  Status added;
  for (uint64_t at = 0; added && at < part->bytes.size(); at += chunk_size) {
    if (is_zeros(part->chunk_at(at))) continue;
    added =
        co_await writer.add(data, part->offset + at, {.view = part->chunk_at(at), .owner = part});
  }
  co_await writer.drain();
  if (const auto& error = writer.receipt().error) co_return fail(*error);
  add_marks(written_.marks, writer.receipt().marks);
  written_.added_bytes += writer.receipt().added_bytes;
  co_return added;
}

Status Transfer::check_sum() const {
  const pb::ObjectCopy& object = inode_->object();
  if (!object.has_checksum() || object.checksum() == checksum_) return {};
  return fail(EBADMSG, "{} does not hold the bytes that were archived", url_of(object));
}

Task<Result<uint64_t>> Transfer::download_to(client::InodeRef data) {
  WEFT_CO_TRY(co_await each_part(part_size, std::bind_front(&Transfer::write_part, this, data)));
  WEFT_CO_TRY(check_sum());
  WEFT_CO_TRY(co_await site_.client.targets.sync(written_.marks));
  co_return written_.added_bytes;
}

Task<Result<std::string>> Transfer::download() {
  const Gate::Pass pass = co_await site_.memory.enter(part_size, &move_);
  const auto part = std::make_shared<Part>(0, inode_->size());
  WEFT_CO_TRY(co_await get_part(part));
  checksum_ = part->sum;
  WEFT_CO_TRY(check_sum());
  co_return part->bytes;
}

}  // namespace weft::tier
