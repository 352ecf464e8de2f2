#include "client/api/batch.h"

#include "client/api/handles.h"
#include "client/api/threads.h"

namespace weft::api {
namespace {

Result<Ranges> ranges_of(const weft_request& request) {
  const uint64_t count = std::max<uint64_t>(request.count, 1);
  if (request.length == 0) return Ranges{.offset = request.offset};
  if (count > 1 && request.stride < request.length) {
    return fail(EINVAL, "ranges of {} bytes overlap at a stride of {}", request.length,
                request.stride);
  }
  const auto end = (__uint128_t{count - 1} * request.stride) + request.offset + request.length;
  if (end > INT64_MAX) return fail(EINVAL, "the range at offset {} overflows", request.offset);
  if (request.operation == WEFT_WRITE && end > max_file_size) {
    return fail(EFBIG, "the write goes past the largest file, of {} bytes", max_file_size);
  }
  if (count > 1 && request.stride > request.length) {
    return Ranges{request.offset, request.length, count, request.stride};
  }
  return Ranges{request.offset, count * request.length, 1, count * request.length};
}

// A batch whose requests have been checked, by file and direction.
class Batch {
 public:
  Status add(const weft_request& request) {
    if (request.operation != WEFT_READ && request.operation != WEFT_WRITE) {
      return fail(EINVAL, "there is no operation {}", request.operation);
    }
    if (request.flags != 0) return fail(EINVAL, "a request has no flags {:#x}", request.flags);
    const Direction direction = request.operation == WEFT_READ ? Direction::read : Direction::write;
    WEFT_ASSIGN(Part* const part, part_for(request.file, direction));
    WEFT_ASSIGN(BufferUse buffer, buffer_for(request.buffer));
    WEFT_ASSIGN(const Ranges ranges, ranges_of(request));
    if (request.buffer_offset > buffer->size ||
        ranges.bytes() > buffer->size - request.buffer_offset) {
      return fail(EINVAL, "{} bytes at offset {} go past the end of a buffer of {}", ranges.bytes(),
                  request.buffer_offset, buffer->size);
    }
    if (direction == Direction::read && buffer->source_only) {
      return fail(EFAULT, "cannot read into a buffer that was registered with WEFT_SOURCE_ONLY");
    }
    part->requests.push_back({request.tag, ranges, std::move(buffer), request.buffer_offset});
    return {};
  }

  Status start(const std::shared_ptr<Queue>& queue, size_t count) {
    for (const auto& [handle, buffer] : buffers_) WEFT_TRY(buffer->memory->prepare());
    buffers_.clear();
    WEFT_TRY(queue->admit(count));
    for (auto& [key, part] : parts_) {
      auto job = std::make_shared<Job>(std::move(part.file), key.second, queue);
      for (Request& request : part.requests) job->add(std::move(request));
      job->grant = job->file()->grant(key.second, job->write_plan());
      part.engine->submit(std::move(job));
    }
    return {};
  }

 private:
  struct Part {
    FileRef file;
    Engine* engine = nullptr;
    std::vector<Request> requests;
  };

  Result<Part*> part_for(weft_file handle, Direction direction) {
    Part& part = parts_[{handle, direction}];
    if (!part.file) {
      WEFT_ASSIGN(part.file, Handles::all().find<OpenFile>(handle));
      WEFT_TRY(part.file->check_open_for(direction));
      WEFT_ASSIGN(part.engine, Threads::current().engine(part.file->contact()));
    }
    return &part;
  }

  Result<BufferUse> buffer_for(weft_buffer handle) {
    BufferUse& buffer = buffers_[handle];
    if (!buffer) {
      WEFT_ASSIGN(buffer, Handles::all().find<RegisteredBuffer>(handle));
    }
    return buffer;
  }

  std::map<std::pair<weft_file, Direction>, Part> parts_;
  std::map<weft_buffer, BufferUse> buffers_;
};

}  // namespace

Status submit_batch(const std::shared_ptr<Queue>& queue, std::span<const weft_request> requests) {
  Batch batch;
  for (size_t i = 0; i < requests.size(); ++i) {
    Status added = batch.add(requests[i]);
    if (added) continue;
    if (requests.size() == 1) return added;
    return fail(added.error().code, "request {}: {}", i, added.error().message());
  }
  return batch.start(queue, requests.size());
}

}  // namespace weft::api
