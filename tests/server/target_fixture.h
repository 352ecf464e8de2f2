#pragma once

#include <algorithm>
#include <random>
#include <string>

#include <gmock/gmock.h>

#include "common/layout/checksum.h"
#include "common/runtime/log.h"
#include "server/store/chunk_store.h"
#include "tests/fakes/fake_disk.h"
#include "tests/fakes/simulation.h"
#include "tools/sim/core/memory_store.h"

namespace weft {

inline std::string random_bytes(size_t length, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words((length / sizeof(uint64_t)) + 1);
  std::ranges::generate(words, std::ref(random));
  return {reinterpret_cast<const char*>(words.data()), length};
}

inline std::vector<uint64_t> checksums_of(uint64_t offset, std::string_view bytes) {
  std::vector<uint64_t> checksums(blocks_touched(offset, bytes.size()));
  checksum_blocks(offset, bytes, checksums);
  return checksums;
}

inline ChunkStore::Ref file(uint64_t id, uint64_t truncate_generation = 0) {
  return {.data = {.group = GroupId{1}, .id = DataId{id}},
          .truncate_generation = truncate_generation};
}

inline ChunkStore::Options target_options() {
  return {.name = "target 1 (/drive)",
          .identity = {.cluster = "c", .owner = "target 1", .format_version = 1},
          .reserve_bytes = 256 * mib,
          .cache_bytes = 16 * kib};
}

inline Task<Result<ChunkStore::Written>> write_to(ChunkStore* store, ChunkStore::Ref ref,
                                                  ChunkStore::Origin origin, uint64_t offset,
                                                  std::string bytes) {
  const AlignedBytes memory(blocks_touched(offset, bytes.size()) * block_size);
  std::ranges::fill(memory.span(), '?');
  std::ranges::copy(bytes, &memory.span()[offset % block_size]);
  co_return co_await store->write({.ref = ref,
                                   .origin = origin,
                                   .offset = offset,
                                   .length = bytes.size(),
                                   .memory = memory.span(),
                                   .checksums = checksums_of(offset, bytes)});
}

// Any range, verified as a client would: a wrong checksum gives EILSEQ.
inline Task<Result<std::string>> read_from(ChunkStore* store, ChunkStore::Ref ref, uint64_t offset,
                                           uint64_t length) {
  std::string bytes;
  const uint64_t end = round_up(offset + length, block_size);
  for (uint64_t at = round_down(offset, block_size); at < end;) {
    const AlignedBytes memory(std::min(end - at, chunk_size - (at % chunk_size)));
    std::ranges::fill(memory.span(), '?');
    WEFT_CO_ASSIGN(const auto checksums, co_await store->read(ref, at, memory.span()));
    const std::string_view part(memory.span().data(), memory.span().size());
    if (find_corruption(at, part, checksums)) co_return fail(EILSEQ);
    bytes += part;
    at += part.size();
  }
  co_return bytes.substr(offset % block_size, length);
}

// One chunk store on the fakes, in a process that can be crashed and started again.
class TargetFixture {
 public:
  explicit TargetFixture(uint64_t seed = 1) : simulation_(seed) {
    log::set_level(log::Level::off);
    WEFT_ASSERT(start().has_value());
  }

 protected:
  Status start(ChunkStore::Options options = target_options()) {
    process_ = &simulation_.start("storage");
    auto opened = run(ChunkStore::open(&disk_, &index_, std::move(options)));
    if (!opened) {
      crash();
      return fail(opened.error());
    }
    store_ = &process_->keep(*std::move(opened));
    process_->enter([this] { store_->start(); });
    return {};
  }

  void crash() { process_->crash(); }

  void restart() {
    crash();
    ASSERT_TRUE(start());
  }

  template <class T>
  T run(Task<T> task) {
    return simulation_.run(*process_, std::move(task));
  }

  // Starts the task in the background. Its result, once it has one, is in the slot.
  template <class T>
  std::shared_ptr<std::optional<T>> begin(Task<T> task) {
    auto slot = std::make_shared<std::optional<T>>();
    process_->spawn(finish(std::move(task), slot));
    return slot;
  }

  template <class T>
  T wait_for(const std::shared_ptr<std::optional<T>>& slot) {
    simulation_.run_until([&] { return slot->has_value(); });
    return slot->value_or(fail(ETIME));
  }

  ChunkStore::Origin next_origin() { return {.session = SessionId{7}, .request = ++requests_}; }

  Task<Result<ChunkStore::Written>> writing(ChunkStore::Ref ref, uint64_t offset,
                                            std::string bytes) {
    return write_to(store_, ref, next_origin(), offset, std::move(bytes));
  }
  Result<ChunkStore::Written> write(ChunkStore::Ref ref, uint64_t offset, std::string bytes) {
    return run(writing(ref, offset, std::move(bytes)));
  }
  Result<std::string> read(ChunkStore::Ref ref, uint64_t offset, uint64_t length) {
    return run(read_from(store_, ref, offset, length));
  }
  bool holds(ChunkStore::Ref ref, uint64_t offset, const std::string& bytes) {
    const Result<std::string> found = read(ref, offset, bytes.size());
    return found && *found == bytes;
  }
  Status sync(std::vector<Mark> marks = {}) { return run(store_->sync(std::move(marks))); }
  Status remove(ChunkStore::Ref ref) { return run(store_->remove({ref.data})); }

  FakeDisk disk_;
  MemoryStore index_;
  Simulation simulation_;
  Process* process_ = nullptr;
  ChunkStore* store_ = nullptr;

 private:
  template <class T>
  static Task<> finish(Task<T> task, std::shared_ptr<std::optional<T>> slot) {
    *slot = co_await task;
  }

  uint64_t requests_ = 0;
};

}  // namespace weft
