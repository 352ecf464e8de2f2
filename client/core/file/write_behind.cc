#include "client/core/file/write_behind.h"

#include <cstring>

#include "common/layout/checksum.h"
#include "common/proto/storage_methods.h"

namespace weft::client {
namespace {

constexpr size_t max_merging = 16;

// Enough to keep every target of the file busy. More would only make close and fsync wait longer.
size_t max_flying(const pb::Layout& layout) {
  return 8 + (2 * static_cast<size_t>(layout.extents().rbegin()->groups_size()));
}

// Below this, copying is cheaper than finding the giver a new buffer.
constexpr size_t least_worth_keeping = 64 * kib;

// Whatever errno a target met, to the writer it is a full cluster or an I/O error.
Error as_write_error(const Error& error) {
  return {.code = error.code == ENOSPC ? ENOSPC : EIO, .cause = error.message()};
}

}  // namespace

void WriteBehind::Receipt::add(const pb::WriteReply& reply) {
  add_marks(marks, reply.marks());
  added_bytes += reply.added_bytes();
}

Task<Status> WriteBehind::add(InodeRef inode, uint64_t offset, Bytes bytes) {
  const Requester requester = requester_;
  WriteShares& shares = targets_.write_shares();
  for (std::string_view left = bytes.view; !left.empty();) {
    Piece piece = piece_at(inode->layout(), offset);
    const uint64_t limit = piece.end();
    piece.length = std::min<uint64_t>(piece.length, left.size());
    const std::string_view part = left.substr(0, piece.length);
    const uint64_t chunk = offset / chunk_size;

    if (const auto run = merging_.find(chunk); run != merging_.end() && run->second.fits(piece)) {
      run->second.add(piece, part);
    } else {
      if (run != merging_.end()) send(run);
      if (merging_.size() == max_merging) send(merging_.begin());
      while (flying_.size() >= max_flying(inode->layout())) co_await landed_.wait();
      while (!shares.has_room(requester.account())) co_await shares.landing();

      BufferRef buffer = bytes.buffer;
      if (!buffer || part.data() != buffer->data() || part.size() < least_worth_keeping) {
        WEFT_CO_ASSIGN(buffer, co_await targets_.take_buffer());
        std::memcpy(buffer->data(), part.data(), part.size());
      }
      merging_[chunk] = {inode, {piece}, std::move(buffer), session_.id(), requester};
    }
    if (piece.end() == limit) send(merging_.find(chunk));
    offset += piece.length;
    left.remove_prefix(piece.length);
  }
  co_return {};
}

// A write that starts in the last piece or at its end becomes part of it.
Piece WriteBehind::Run::last_after(Piece piece) const {
  const Piece& last = pieces.back();
  if (piece.offset > last.end()) return piece;
  return {last.group, last.offset, std::max(last.end(), piece.end()) - last.offset};
}

// Pieces only go upwards, as a target takes them.
bool WriteBehind::Run::fits(Piece piece) const {
  const Piece& last = pieces.back();
  if (piece.group != last.group || piece.offset < last.offset) return false;
  const Piece next = last_after(piece);
  const bool joins = next.offset == last.offset;
  const uint64_t others = blocks() - (joins ? blocks_touched(last.offset, last.length) : 0);
  return (joins || pieces.size() < max_ranges_per_write) &&
         others + blocks_touched(next.offset, next.length) <= chunk_size / block_size;
}

void WriteBehind::Run::add(Piece piece, std::string_view bytes) {
  const Piece next = last_after(piece);
  if (next.offset == pieces.back().offset) pieces.pop_back();
  char* place = buffer->data();
  for (const Piece& earlier : pieces) place += earlier.length;
  std::memcpy(place + (piece.offset - next.offset), bytes.data(), bytes.size());
  pieces.push_back(next);
}

Piece WriteBehind::Run::extent() const {
  const Piece& first = pieces.front();
  return {
      .group = first.group, .offset = first.offset, .length = pieces.back().end() - first.offset};
}

uint64_t WriteBehind::Run::blocks() const {
  uint64_t count = 0;
  for (const Piece& piece : pieces) count += blocks_touched(piece.offset, piece.length);
  return count;
}

void WriteBehind::send(Runs::iterator run) {
  spawn(fly(std::move(merging_.extract(run).mapped())));
}

void WriteBehind::send_all() {
  while (!merging_.empty()) send(merging_.begin());
}

Task<> WriteBehind::fly(Run run) {
  const std::shared_ptr<void> keep = keep_();
  const uint64_t flight = next_flight_++;
  const Piece extent = run.extent();
  flying_[flight] = {.extent = extent, .blocks = run.blocks()};
  targets_.write_shares().take_off(run.requester.account());
  while (any_flying(flight, extent.offset, extent.end())) co_await landed_.wait();

  // After a failure the file is past saving, and each further attempt could wait out a deadline.
  const Result<pb::WriteReply> reply =
      receipt_.error
          ? fail(*receipt_.error)
          : co_await targets_.write(run.inode, run.pieces, run.buffer, run.session, run.requester);
  if (reply) {
    receipt_.add(*reply);
  } else {
    if (!receipt_.error) receipt_.error = as_write_error(reply.error());
    receipt_.first_lost = std::min(receipt_.first_lost, extent.offset);
  }
  targets_.write_shares().land(run.requester.account());
  flying_.erase(flight);
  landed_.wake_all();
}

Task<> WriteBehind::drain(uint64_t offset, uint64_t end) {
  for (auto run = merging_.lower_bound(offset / chunk_size);
       run != merging_.end() && run->second.extent().offset < end;) {
    send(run++);
  }
  const uint64_t sent = next_flight_;
  while (any_flying(sent, offset, end)) co_await landed_.wait();
}

bool WriteBehind::any_flying(uint64_t before, uint64_t offset, uint64_t end) const {
  return std::ranges::any_of(flying_, [=](const auto& item) {
    return item.first < before && item.second.extent.offset < end &&
           offset < item.second.extent.end();
  });
}

uint64_t WriteBehind::buffered_bytes() const {
  uint64_t blocks = 0;
  for (const auto& [chunk, run] : merging_) blocks += run.blocks();
  for (const auto& [number, flight] : flying_) blocks += flight.blocks;
  return blocks * block_size;
}

}  // namespace weft::client
