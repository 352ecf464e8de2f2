#include "server/service/request_checks.h"

#include "common/layout/checksum.h"
#include "common/proto/storage_methods.h"

namespace weft {
namespace {

template <class Request>
Status check_names_data(std::string_view what, const Request& request) {
  if (!request.has_data()) return fail(EINVAL, "a {} names no data", what);
  return {};
}

Status check_within_file(std::string_view what, uint64_t offset, uint64_t length) {
  if (offset <= max_file_size && length <= max_file_size - offset) return {};
  return fail(EFBIG, "a {} at offset {} goes past the largest file, of {} bytes", what, offset,
              max_file_size);
}

template <class Request>
Status check_range(std::string_view what, const Request& request) {
  WEFT_TRY(check_names_data(what, request));
  if (request.length() == 0) return fail(EINVAL, "a {} has no length", what);
  return check_within_file(what, request.offset(), request.length());
}

template <class Request>
Status check_transfer(std::string_view what, const Request& request) {
  WEFT_TRY(check_range(what, request));
  if ((request.offset() % chunk_size) + request.length() > chunk_size) {
    return fail(EINVAL, "a {} of {} bytes at offset {} crosses the end of its chunk", what,
                request.length(), request.offset());
  }
  if (!request.has_buffer() && request.length() > max_payload_size) {
    return fail(EINVAL, "a {} of more than {} bytes needs a buffer", what, max_payload_size);
  }
  return {};
}

}  // namespace

Status check_request(const pb::WriteRequest& request) {
  WEFT_TRY(check_transfer("write", request));
  uint64_t bytes = request.length();
  size_t blocks = blocks_touched(request.offset(), request.length());
  uint64_t end = request.offset() + request.length();
  for (const auto& range : request.more()) {
    if (range.offset() < std::exchange(end, range.offset() + range.length())) {
      return fail(EINVAL, "the ranges of a write overlap, or are out of order");
    }
    if (range.offset() / chunk_size != request.offset() / chunk_size || range.length() == 0 ||
        (range.offset() % chunk_size) + range.length() > chunk_size) {
      return fail(EINVAL, "a range of a write is empty, or not within the chunk of the first");
    }
    bytes += range.length();
    blocks += blocks_touched(range.offset(), range.length());
  }
  if (std::cmp_greater_equal(request.more_size(), max_ranges_per_write) ||
      blocks > chunk_size / block_size) {
    return fail(EINVAL, "a write has at most {} ranges, and a chunk's worth of blocks",
                max_ranges_per_write);
  }
  if (!request.has_buffer() && request.payload().size() != bytes) {
    return fail(EINVAL, "a write of {} bytes carries {}", bytes, request.payload().size());
  }
  if (std::cmp_not_equal(request.checksums_size(), blocks)) {
    return fail(EINVAL, "a write to {} blocks has {} checksums", blocks, request.checksums_size());
  }
  return {};
}

Status check_request(const pb::ReadRequest& request, ReadInto destination) {
  WEFT_TRY(check_transfer("read", request));
  if (request.offset() % block_size != 0 || request.length() % block_size != 0) {
    return fail(EINVAL, "a read of {} bytes at offset {} is not of whole blocks", request.length(),
                request.offset());
  }
  if (destination == ReadInto::reply && request.has_buffer()) {
    return fail(EINVAL, "a small read may be run twice, so it cannot name a buffer");
  }
  return {};
}

Status check_request(const pb::ReadRangesRequest& request, ReadInto destination) {
  WEFT_TRY(check_names_data("read", request));
  if (request.runs().empty()) return fail(EINVAL, "a read has no ranges");
  uint64_t end = request.runs(0).offset();
  const uint64_t chunk = end / chunk_size;
  uint64_t bytes = 0;
  for (const auto& run : request.runs()) {
    WEFT_TRY(check_within_file("read", run.offset(), run.length()));
    if (run.length() == 0 || run.count() == 0 || run.stride() < run.length() ||
        run.offset() < end) {
      return fail(EINVAL, "the ranges of a read are empty, overlap or are out of order");
    }
    end = run.offset() + (uint64_t{run.count() - 1} * run.stride()) + run.length();
    if (run.count() > chunk_size || (end - 1) / chunk_size != chunk) {
      return fail(EINVAL, "the ranges of a read cross the end of their chunk");
    }
    bytes += uint64_t{run.count()} * run.length();
  }
  if (request.has_buffer() != (destination == ReadInto::buffer) ||
      (!request.has_buffer() && bytes > max_payload_size)) {
    return fail(EINVAL, "a small read has up to {} bytes and no buffer, and any other has a buffer",
                max_payload_size);
  }
  return {};
}

Status check_request(const pb::SyncGroupRequest& request) {
  for (const pb::WriteMark& mark : request.marks()) {
    if (mark.group() != request.group()) {
      return fail(EINVAL, "a sync of group {} has a mark of group {}", request.group(),
                  mark.group());
    }
  }
  return {};
}

Status check_request(const pb::CutRequest& request) {
  WEFT_TRY(check_names_data("cut", request));
  if (request.data().truncate_generation() == 0) {
    return fail(EINVAL, "a cut has no truncate generation");
  }
  return check_within_file("cut", request.size(), 0);
}

Status check_request(const pb::PunchRequest& request) { return check_range("punch", request); }

Status check_request(const pb::MapDataRequest& request) {
  WEFT_TRY(check_names_data("map", request));
  return check_within_file("map", request.offset(), 0);
}

Status check_request(const pb::DeleteRequest& request) {
  if (request.data_size() <= max_deletes_per_request) return {};
  return fail(EINVAL, "a delete names more than {} pieces of data", max_deletes_per_request);
}

Status check_request(const pb::FenceRequest& request) {
  if (request.session() == 0) return fail(EINVAL, "a fence names no session");
  return {};
}

}  // namespace weft
