// Random operations, crashes and power cuts, against references that are too simple to be wrong.

#include <bitset>

#include "tests/server/target_fixture.h"

namespace weft {
namespace {

constexpr uint64_t file_size = 3 * chunk_size;
constexpr size_t file_count = 2;

struct Operation {
  enum class Kind : uint8_t { write, punch, cut };

  Kind kind = Kind::write;
  size_t file = 0;
  uint64_t generation = 0;
  uint64_t offset = 0;
  uint64_t length = 0;
  ChunkStore::Origin origin;
  Mark mark;

  [[nodiscard]] std::string bytes() const { return random_bytes(length, origin.request); }
};

struct ModelFile {
  // Gives the change in allocated bytes.
  int64_t apply(const Operation& operation) {
    const int64_t before = allocated_bytes();
    uint64_t end = operation.offset + operation.length;
    for (size_t cut = operation.generation; cut < cuts.size(); ++cut)
      end = std::min(end, cuts[cut]);
    if (operation.kind == Operation::Kind::cut) cuts.push_back(operation.offset);
    if (end <= operation.offset) return 0;

    const uint64_t length = end - operation.offset;
    const bool writes = operation.kind == Operation::Kind::write;
    bytes.replace(operation.offset, length, writes ? operation.bytes() : std::string(length, 0), 0,
                  length);
    for (uint64_t at = round_down(operation.offset, block_size); at < end; at += block_size) {
      const bool whole = at >= operation.offset && at + block_size <= end;
      if (writes || whole) allocated[at / block_size] = writes;
    }
    return allocated_bytes() - before;
  }

  [[nodiscard]] int64_t allocated_bytes() const {
    return static_cast<int64_t>(allocated.count() * block_size);
  }

  std::string bytes = std::string(file_size, 0);
  std::bitset<file_size / block_size> allocated;
  std::vector<uint64_t> cuts;  // The size for each generation, from 1.
};

class ChunkStoreModel : public TargetFixture, public testing::TestWithParam<uint64_t> {
 protected:
  ChunkStoreModel() : TargetFixture(GetParam()), random_(GetParam()) {}

  bool one_in(uint64_t count) { return random_() % count == 0; }

  uint64_t random_number(uint64_t below) {
    const std::array steps{uint64_t{1}, uint64_t{1}, block_size, block_size, chunk_size};
    return round_down(random_() % below, steps[random_() % steps.size()]);
  }

  Operation random_operation() {
    Operation operation{.file = random_() % file_count,
                        .offset = random_number(file_size),
                        .origin = next_origin()};
    const uint64_t current = now_[operation.file].cuts.size();
    const uint64_t left = file_size - operation.offset;
    operation.generation = one_in(6) ? current - std::min(current, random_() % 4) : current;
    operation.length =
        std::max(random_number(one_in(4) ? file_size : 20 * kib), 1 + (random_() % 2));
    if (one_in(25)) {
      operation.kind = Operation::Kind::cut;
      operation.generation = current + 1;
      operation.length = left;
    } else if (one_in(8)) {
      operation.kind = Operation::Kind::punch;
      operation.length = std::min(operation.length, left);
    } else {
      operation.length = std::min(operation.length, chunk_size - (operation.offset % chunk_size));
    }
    return operation;
  }

  // A cut's result has the bytes that are left in place of those added.
  Task<Result<ChunkStore::Written>> send(Operation operation) {
    const ChunkStore::Ref ref = file(operation.file, operation.generation);
    if (operation.kind == Operation::Kind::write) {
      co_return co_await write_to(store_, ref, operation.origin, operation.offset,
                                  operation.bytes());
    }
    if (operation.kind == Operation::Kind::punch) {
      co_return co_await store_->punch(ref, operation.origin, operation.offset, operation.length);
    }
    WEFT_CO_ASSIGN(const uint64_t left, co_await store_->cut(ref, operation.offset));
    co_return ChunkStore::Written{.added_bytes = static_cast<int64_t>(left)};
  }

  void perform(Operation operation, bool check_reply = true) {
    const auto written = run(send(operation));
    ASSERT_TRUE(written) << written.error().message();
    ModelFile& model = now_[operation.file];
    const int64_t added = model.apply(operation);
    if (operation.kind == Operation::Kind::cut) {
      ASSERT_EQ(written->added_bytes, model.allocated_bytes());
      note_synced();
      return;
    }
    if (check_reply) ASSERT_EQ(written->added_bytes, added);
    operation.mark = written->mark;
    unsynced_.push_back(operation);
  }

  void note_synced() {
    synced_ = now_;
    unsynced_.clear();
  }

  void crash_soon(bool power_cut) {
    simulation_.run_for((random_() % 1500) * 1us);
    crash();
    if (!power_cut) return;
    disk_.power_cut(random_());
    index_.power_cut(random_());
  }

  // Crashes during an operation, and perhaps during recovery. Then does what a client would.
  void crash_and_recover() {
    const bool power_cut = !one_in(3);
    const Operation interrupted = random_operation();
    begin(send(interrupted));
    crash_soon(power_cut);
    while (one_in(3)) {
      process_ = &simulation_.start("storage");
      begin(ChunkStore::open(&disk_, &index_, target_options()));
      crash_soon(power_cut);
    }
    ASSERT_TRUE(start());

    now_ = synced_;
    std::vector<Operation> lost;
    for (const Operation& operation : std::exchange(unsynced_, {})) {
      if (sync({operation.mark})) {
        ASSERT_TRUE(lost.empty()) << "what survives is a prefix";
        now_[operation.file].apply(operation);
      } else {
        lost.push_back(operation);
      }
    }
    ASSERT_TRUE(power_cut || lost.empty());
    note_synced();

    // The first that is lost may be a punch that survives in part, so it is sent again. An
    // interrupted cut may already clip it.
    if (!lost.empty()) perform(lost.front(), interrupted.kind != Operation::Kind::cut);
    perform(interrupted);
    check();
  }

  void check() {
    int64_t allocated = 0;
    for (size_t id = 0; id < file_count; ++id) {
      const ChunkStore::Ref ref = file(id, now_[id].cuts.size());
      ASSERT_TRUE(holds(ref, 0, now_[id].bytes)) << "file " << id;
      decltype(ModelFile::allocated) mapped;
      const ChunkStore::Allocated found = run(store_->map(ref, 0)).value();
      for (const Range& range : found.ranges) {
        for (uint64_t at = range.start; at < range.end(); at += block_size)
          mapped.set(at / block_size);
      }
      ASSERT_EQ(mapped, now_[id].allocated);
      allocated += now_[id].allocated_bytes();
    }
    ASSERT_EQ(store_->used_bytes(), allocated);
  }

  std::mt19937_64 random_;
  std::array<ModelFile, file_count> now_;
  std::array<ModelFile, file_count> synced_;
  std::vector<Operation> unsynced_;
};

TEST_P(ChunkStoreModel, KeepsExactlyWhatItVouchesForThroughCrashesAndPowerCuts) {
  // Little room, so that space is reused as soon as the store allows it.
  disk_.set_capacity(GetParam() % 2 == 0 ? 10 * mib : gib);
  for (int step = 0; step < 400 && !HasFatalFailure(); ++step) {
    if (one_in(15)) {
      crash_and_recover();
    } else if (one_in(30)) {
      ASSERT_TRUE(sync());
      note_synced();
    } else if (one_in(20)) {
      begin(store_->sync());
    } else if (one_in(60)) {
      simulation_.run_for((random_() % 6000) * 1ms);
    } else {
      perform(random_operation());
    }
  }
  ASSERT_NO_FATAL_FAILURE(check());

  for (size_t id = 0; id < file_count; ++id) ASSERT_TRUE(remove(file(id)));
  simulation_.run_for(10s);
  EXPECT_EQ(store_->used_bytes(), 0);
  EXPECT_EQ(disk_.taken_bytes(), 0);
  for (const auto& [key, value] : index_.contents()) {
    EXPECT_THAT(key[0], testing::Not(testing::AnyOf(tag::chunk, tag::journal, tag::used)));
  }
}

INSTANTIATE_TEST_SUITE_P(Seed, ChunkStoreModel, testing::Range<uint64_t>(0, 16));

TEST(RangeSet, AgreesWithABitmap) {
  std::mt19937_64 random(1);
  RangeSet set;
  std::bitset<300> bits;
  for (int step = 0; step < 5000; ++step) {
    Range range{.start = random() % 256};
    const bool held = bits[range.start];
    const uint64_t most = 1 + (random() % 20);
    for (; range.length < most && bits[range.end()] == held; ++range.length) bits.flip(range.end());
    std::ignore = held ? set.remove(range) : set.add(range);

    std::map<uint64_t, uint64_t> runs;
    for (uint64_t at = 0, start = 0; at < bits.size(); ++at) {
      if (bits[at]) ++runs[start];
      if (!bits[at]) start = at + 1;
    }
    std::optional<Range> best;
    for (const auto& [start, length] : runs) {
      if (length >= most && (!best || length < best->length))
        best = {.start = start, .length = length};
    }
    ASSERT_EQ(set.lengths_by_start(), runs);
    ASSERT_EQ(set.total(), bits.count());
    ASSERT_EQ(set.best_fit(most), best);
  }
}

TEST(CutHistory, ClipsAsTheWholeHistoryWouldOrRefuses) {
  std::mt19937_64 random(1);
  CutHistory history;
  std::vector<uint64_t> sizes;
  int refusals = 0;
  for (int step = 0; step < 2000; ++step) {
    // Mostly rising, which is what fills the staircase.
    const uint64_t last = sizes.empty() ? 0 : sizes.back();
    sizes.push_back(random() % 60 == 0 ? random() % (last + 1) : last + (random() % 10));
    history.add(sizes.size(), sizes.back());
    const uint64_t repeated = random() % sizes.size();
    history.add(repeated + 1, sizes[repeated]);
    ASSERT_EQ(history.latest_generation(), sizes.size());

    const uint64_t generation = sizes.size() - std::min(sizes.size(), random() % 100);
    const uint64_t offset = random() % (last + 1);
    uint64_t end = offset + 50;
    const Result<uint64_t> clipped = history.clip(generation, offset, end);
    for (size_t i = generation; i < sizes.size(); ++i) end = std::clamp(sizes[i], offset, end);
    if (clipped) {
      ASSERT_EQ(*clipped, end);
    } else {
      ASSERT_GT(sizes.size() - generation, CutHistory::max_steps);
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 0);
}

}  // namespace
}  // namespace weft
