#include "tools/bench/native.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "client/api/owners.h"
#include "client/gpu/allocation.h"

namespace weft::bench {
namespace {

constexpr uint64_t large_length = 4 * Transfer::capacity;
constexpr uint64_t most_large_requests = 1024;  // The whole file is in memory.

using api::checked;

// Memory for a whole file. Filling and checking it is not timed.
struct Memory {
  std::string phases;  // What their names start with.
  std::string path;    // How the bytes get there, for the report.
  void* address = nullptr;
  uint32_t flags = 0;
  std::function<Status(uint64_t place, std::string_view bytes)> store;
  std::function<Status(uint64_t place, std::span<char> bytes)> load;
};

// Covers a file once, with each byte at its own offset in the buffer.
struct Pass {
  std::string phase;
  uint32_t operation = WEFT_READ;
  uint64_t length = large_length;
  uint32_t depth = 8;
  bool shuffled = false;
};

// Keeps the queue full, and tops it up once a quarter has ended.
Status drive(const Context& context, const Pass& pass, weft_request request,
             std::span<const uint64_t> offsets, Tally& tally) {
  api::OwnedQueue queue;
  WEFT_TRY(checked(weft_queue_create(pass.depth, &queue.handle)));
  std::vector<weft_request> batch;
  std::vector<weft_completion> completions(pass.depth);
  for (size_t next = 0; tally.operations < offsets.size(); batch.clear()) {
    request.tag = now().time_since_epoch().count();
    for (; next < std::min(offsets.size(), tally.operations + pass.depth); ++next) {
      request.offset = request.buffer_offset = offsets[next];
      batch.push_back(request);
    }
    WEFT_TRY(checked(weft_submit(queue.handle, batch.data(), batch.size())));
    const int count = weft_wait(queue.handle, completions.data(), pass.depth / 4, pass.depth, -1);
    WEFT_TRY(checked(count));
    const Instant time = now();
    for (const auto& [tag, result] : std::span(completions).first(count)) {
      WEFT_TRY(checked(result));
      if (std::cmp_not_equal(result, pass.length)) return fail(EIO, "a file ends early");
      tally.count(pass.length, time - Instant(Duration(tag)));
    }
    WEFT_TRY(context.team.pulse());
  }
  return {};
}

Status measure_pass(const Context& context, const Memory& memory, const Pass& pass,
                    const FileSet& files, weft_buffer buffer) {
  std::vector<uint64_t> offsets(files.bytes / pass.length);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * pass.length;
  if (pass.shuffled) std::ranges::shuffle(offsets, std::mt19937_64(context.other));

  const std::string path = context.root + "/" + files.name(0);
  const std::string detail = fmt::format("{} requests of {} bytes, at depth {}, {}", offsets.size(),
                                         pass.length, pass.depth, memory.path);
  return context.measure(
      {memory.phases + pass.phase, detail, !pass.shuffled}, [&](Tally& tally) -> Status {
        const bool writes = pass.operation == WEFT_WRITE;
        api::OwnedFile file;
        WEFT_TRY(
            checked(weft_open(0, path.c_str(), writes ? O_WRONLY : O_RDONLY, 0, &file.handle)));
        const weft_request request{.operation = pass.operation,
                                   .file = file.handle,
                                   .buffer = buffer,
                                   .length = pass.length};
        WEFT_TRY(drive(context, pass, request, offsets, tally));
        return writes ? checked(weft_sync(file.handle)) : Status();
      });
}

// Calls `visit` with each offset in steps of the context's transfer, and that transfer's bytes.
Status in_pieces(const Context& context, uint64_t bytes, auto visit) {
  for (uint64_t at = 0; at < bytes; at += Transfer::capacity) {
    WEFT_TRY(visit(at, std::span<char>(context.transfer.bytes)));
    WEFT_TRY(context.team.pulse());
  }
  return {};
}

uint64_t file_size(const Context& context) {
  return std::min(scaled(context, 64), most_large_requests) * large_length;
}

Status measure_passes(const Context& context, const Memory& memory) {
  const uint64_t bytes = file_size(context);
  const FileSet own = files_of(context.team.rank(), 1, bytes);
  const FileSet theirs = files_of(context.other, 1, bytes);
  api::OwnedBuffer buffer;
  WEFT_TRY(checked(
      weft_register(memory.address, bytes, memory.flags | WEFT_SYNCHRONIZED, &buffer.handle)));

  WEFT_ASSIGN(const DataFile written,
              DataFile::open(context.root, own.name(0), O_WRONLY | O_CREAT | O_EXCL));
  WEFT_TRY(in_pieces(context, bytes, [&](uint64_t at, std::span<char> piece) {
    written.fill(at, piece);
    return memory.store(at, {piece.data(), piece.size()});
  }));
  WEFT_TRY(measure_pass(context, memory, {"_write", WEFT_WRITE}, own, buffer.handle));

  WEFT_ASSIGN(const DataFile read, DataFile::open(context.root, theirs.name(0), O_RDONLY));
  for (const Pass& pass : {Pass{"_read"}, Pass{"_random_read_4k", WEFT_READ, 4 * kib, 32, true}}) {
    std::ranges::fill(context.transfer.bytes, 0);
    WEFT_TRY(in_pieces(context, bytes, [&](uint64_t at, std::span<char> zeros) {
      return memory.store(at, {zeros.data(), zeros.size()});
    }));
    WEFT_TRY(measure_pass(context, memory, pass, theirs, buffer.handle));
    WEFT_TRY(in_pieces(context, bytes, [&](uint64_t at, std::span<char> piece) -> Status {
      WEFT_TRY(memory.load(at, piece));
      return read.check(at, {piece.data(), piece.size()});
    }));
  }
  return {};
}

// To a file of the rank's own. A process's first transfer also loads libfabric and connects, which
// is no part of a rate.
Status write_trial(const Context& context, std::span<char> memory) {
  const std::string path = fmt::format("{}/{}/trial", context.root, context.team.rank());
  api::OwnedFile file;
  api::OwnedBuffer buffer;
  WEFT_TRY(checked(weft_open(0, path.c_str(), O_WRONLY | O_CREAT, 0600, &file.handle)));
  WEFT_TRY(checked(weft_register(memory.data(), memory.size(), 0, &buffer.handle)));
  return checked(weft_write(file.handle, 0, buffer.handle, 0, mib));
}

Result<bool> goes_direct(const Context& context, std::span<char> memory) {
  const uint64_t before = api::bytes_by("staged");
  WEFT_TRY(write_trial(context, memory));
  return api::bytes_by("staged") == before;
}

}  // namespace

Status native_on_host(const Context& context) {
  const uint64_t size = file_size(context);
  const std::unique_ptr<void, void (*)(void*)> owner(std::aligned_alloc(alignof(Transfer), size),
                                                     std::free);
  if (!owner) return fail(ENOMEM, "cannot allocate {} MiB; lower --scale", size / mib);
  char* const start = static_cast<char*>(owner.get());
  std::memset(start, 0, mib);
  WEFT_TRY(write_trial(context, {start, mib}));
  return measure_passes(context, {.phases = "native",
                                  .path = "host memory",
                                  .address = start,
                                  .store =
                                      [start](uint64_t place, std::string_view bytes) {
                                        std::memcpy(start + place, bytes.data(), bytes.size());
                                        return Status();
                                      },
                                  .load =
                                      [start](uint64_t place, std::span<char> bytes) {
                                        std::memcpy(bytes.data(), start + place, bytes.size());
                                        return Status();
                                      }});
}

Status native_on_gpu(const Context& context) {
  WEFT_ASSIGN(const auto gpus, gpu::list_gpus());
  WEFT_ASSIGN(const auto memory, gpu::OwnedMemory::allocate(context.team.rank() % std::ssize(gpus),
                                                            file_size(context)));
  WEFT_ASSIGN(const bool direct, goes_direct(context, memory->span()));

  // The report gives one path for all, so ranks must agree, and direct ones never fall back.
  const std::string path = direct ? "direct" : "staged";
  WEFT_ASSIGN(const std::string leaders, context.team.broadcast(path));
  if (path != leaders) {
    return fail(EOPNOTSUPP,
                R"(the path to the GPU is {} here, and {} on rank 0; see "weft gpu check")", path,
                leaders);
  }
  return measure_passes(context, {.phases = "gpu",
                                  .path = path,
                                  .address = memory->span().data(),
                                  .flags = direct ? uint32_t{WEFT_STRICT} : 0,
                                  .store = std::bind_front(&gpu::OwnedMemory::write, memory.get()),
                                  .load = std::bind_front(&gpu::OwnedMemory::read, memory.get())});
}

}  // namespace weft::bench
