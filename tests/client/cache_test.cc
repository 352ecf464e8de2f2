#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include <gtest/gtest.h>

#include "client/core/cache/store.h"
#include "tests/fakes/fake_disk.h"
#include "tests/fakes/simulation.h"

namespace weft::client {
namespace {

// A cache of keys alone, whose entries are all of one size.
class Model {
 public:
  static constexpr uint64_t entry_bytes = mib;
  static constexpr uint32_t segments = 32;
  static constexpr uint64_t per_segment = 32;
  static constexpr uint64_t capacity = segments * per_segment;

  // Reads that many entries of a dataset, and gives the share of hits.
  double epoch(uint64_t dataset, uint64_t entries, bool shuffled = true) {
    std::vector<uint64_t> keys(entries);
    std::ranges::generate(keys, std::mt19937_64(dataset));
    if (shuffled) std::ranges::shuffle(keys, random_);
    double hits = 0;
    for (const uint64_t key : keys) hits += read(key) ? 1 : 0;
    return hits / entries;
  }

  bool read(uint64_t key) {
    const CachePolicy::Access access{.key = key, .entry_bytes = entry_bytes, .bytes = entry_bytes};
    if (const auto held = places_.find(key); held != places_.end()) {
      policy_.note_hit(held->second, access);
      return true;
    }
    policy_.note_miss(access);
    if (room_ == 0) {
      const auto next = used_ < segments ? std::optional(used_++) : policy_.victim_for(access);
      if (!next) return false;
      if (std::erase_if(places_, [&](const auto& item) { return item.second == *next; }) > 0) {
        policy_.note_emptied(*next);
      }
      current_ = *next;
      room_ = per_segment;
    }
    --room_;
    places_[key] = current_;
    policy_.note_fill(current_, entry_bytes);
    return false;
  }

 private:
  CachePolicy policy_{capacity * entry_bytes};
  std::map<uint64_t, uint32_t> places_;
  uint32_t used_ = 0;
  uint32_t current_ = 0;
  uint64_t room_ = 0;
  std::mt19937_64 random_{1};
};

TEST(CachePolicy, HitsItsShareOfEveryEpochOverALargerDataset) {
  for (const bool shuffled : {true, false}) {
    for (const uint64_t times : {2, 10}) {
      Model model;
      model.epoch(1, times * Model::capacity, shuffled);
      for (int epoch = 2; epoch <= 6; ++epoch) {
        EXPECT_DOUBLE_EQ(model.epoch(1, times * Model::capacity, shuffled), 1.0 / times) << epoch;
      }
    }
  }
}

TEST(CachePolicy, LetsANewDatasetDisplaceOneThatIsNoLongerRead) {
  Model model;
  for (int epoch = 0; epoch < 3; ++epoch) model.epoch(1, 2 * Model::capacity);
  const uint64_t entries = Model::capacity * 3 / 4;
  model.epoch(2, entries);
  EXPECT_GT(model.epoch(2, entries), 0.8);
  for (int epoch = 0; epoch < 2; ++epoch) model.epoch(2, entries);
  EXPECT_GT(model.epoch(2, entries), 0.99);
}

TEST(CachePolicy, TakesInASmallDatasetAtItsThirdReading) {
  Model model;
  for (int epoch = 0; epoch < 2; ++epoch) model.epoch(1, Model::capacity);
  for (int epoch = 0; epoch < 3; ++epoch) EXPECT_EQ(model.epoch(2, Model::per_segment), 0);
  EXPECT_GT(model.epoch(2, Model::per_segment), 0.9);
}

TEST(CachePolicy, KeepsADatasetThatIsReadBesideAScan) {
  Model model;
  model.epoch(1, Model::capacity);
  std::mt19937_64 scan(2);
  for (int epoch = 0; epoch < 4; ++epoch) {
    std::mt19937_64 dataset(1);
    for (uint64_t i = 0; i < Model::capacity; ++i) {
      ASSERT_TRUE(model.read(dataset()));
      model.read(scan());
    }
  }
}

TEST(CacheIndex, TakesNoMoreEntriesThanItsMemoryAllows) {
  CacheIndex index(gib, 100, 1);
  for (uint64_t key = 0; auto place = index.allocate(block_size, true); ++key) {
    place->entry.key = key;
    index.add(*place);
  }
  EXPECT_EQ(index.entries(), 100U);
  index.empty(0);
  EXPECT_TRUE(index.allocate(block_size, false));
}

class CacheStoreTest : public testing::Test {
 protected:
  CacheStoreTest() { mount(); }

  void mount(std::string cluster = "one", uint64_t size = 64 * mib) {
    if (process_ != nullptr) process_->crash();
    process_ = &simulation_.start("mount");
    store_ = &process_->make<CacheStore>(
        disk_,
        CacheStore::Shape{
            .cluster = std::move(cluster), .size_bytes = size, .index_bytes = mib, .depth = 4});
    simulation_.run(*process_, store_->open());
  }

  static CacheStore::Name name_of(uint64_t number, uint64_t length = mib) {
    return {.words = {number}, .length = length};
  }

  static std::string bytes_of(const CacheStore::Name& name) {
    std::string bytes;
    for (uint64_t block = 0; bytes.size() < name.length; ++block) {
      bytes += fmt::format("{:.<4096}", fmt::format("entry {} block {}", name.words[0], block));
    }
    return bytes;
  }

  Status put(const CacheStore::Name& name) {
    const auto place =
        process_->enter([&] { return store_->admit(name, {.length = name.length}); });
    if (!place) return fail(ENOBUFS);
    const auto bytes = std::make_shared<std::string>(bytes_of(name));
    return simulation_.run(*process_, store_->write(*place, name, *bytes, bytes));
  }

  // Fails if the store does, and expects the right bytes if it does not.
  Status get(const CacheStore::Name& name, std::optional<CacheStore::Range> part = std::nullopt) {
    const auto place = store_->find(name);
    if (!place) return fail(ENOENT);
    const auto range = part.value_or(CacheStore::Range{.length = name.length});
    const auto memory = std::make_shared<AlignedBytes>(name.length);
    WEFT_ASSIGN(const std::string_view got,
                simulation_.run(*process_,
                                store_->read(*place, name, range, memory->span().data(), memory)));
    EXPECT_TRUE(got == bytes_of(name).substr(range.offset, range.length));
    return {};
  }

  FakeDisk disk_;
  Simulation simulation_{1};
  Process* process_ = nullptr;
  CacheStore* store_ = nullptr;
};

TEST_F(CacheStoreTest, GivesAnyPartOfAnEntryAfterACrash) {
  ASSERT_TRUE(put(name_of(1)));
  ASSERT_TRUE(put(name_of(2, 100 * kib)));
  simulation_.run_for(2s);
  mount();
  for (const auto& name : {name_of(1), name_of(2, 100 * kib)}) {
    EXPECT_TRUE(get(name));
    EXPECT_TRUE(get(name, {{.offset = 5000, .length = 9000}}));
    EXPECT_TRUE(get(name, {{.offset = name.length - 1, .length = 1}}));
  }
}

TEST_F(CacheStoreTest, KeepsWhatFitsANewSizeAndNothingForAnotherCluster) {
  for (uint64_t i = 0; i < 10; ++i) ASSERT_TRUE(put(name_of(i)));
  simulation_.run(*process_, store_->save());
  mount("one", min_cache_size);
  simulation_.run_for(1s);
  EXPECT_TRUE(get(name_of(6)));
  EXPECT_TRUE(get(name_of(7)).failed_with(ENOENT));
  EXPECT_LE(disk_.taken_bytes(), min_cache_size);

  mount("two");
  pb::CacheStats stats;
  process_->enter([&] { store_->describe(stats); });
  EXPECT_EQ(stats.entries(), 0U);
}

TEST_F(CacheStoreTest, DropsAnEntryThatIsDamaged) {
  ASSERT_TRUE(put(name_of(1)));
  disk_.flip_byte(disk_.find("entry 1 block 7.").value());
  EXPECT_TRUE(get(name_of(1), {{.offset = 0, .length = block_size}}));
  EXPECT_TRUE(get(name_of(1), {{.offset = 7 * block_size, .length = 1}}).failed_with(EBADMSG));
  EXPECT_TRUE(get(name_of(1)).failed_with(ENOENT));
}

TEST_F(CacheStoreTest, GivesRightBytesOrNoneAfterPowerCuts) {
  for (uint64_t round = 0; round < 8; ++round) {
    for (uint64_t i = 0; i < 8; ++i) ASSERT_TRUE(put(name_of((8 * round) + i, 2 * block_size)));
    simulation_.run(*process_, store_->save());
    process_->crash();
    process_ = nullptr;
    disk_.power_cut(round);
    mount();
    for (uint64_t i = 0; i < 8 * (round + 1); ++i) std::ignore = get(name_of(i, 2 * block_size));
  }
}

TEST_F(CacheStoreTest, WaitsOnceForADriveThatHangsAndUsesItAgainLater) {
  ASSERT_TRUE(put(name_of(1)));
  disk_.set_read_delay(1min);
  const Instant began = simulation_.now();
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(get(name_of(1)).failed_with(ETIMEDOUT));
  EXPECT_FALSE(put(name_of(2)));
  EXPECT_LT(simulation_.now() - began, 6s);

  disk_.set_read_delay(0s);
  simulation_.run_for(3min);
  EXPECT_TRUE(get(name_of(1)));
}

TEST_F(CacheStoreTest, ServesWhatItHasOnAFullDrive) {
  ASSERT_TRUE(put(name_of(1)));
  disk_.before_call([](FakeDisk::Call call) -> Status {
    if (call == FakeDisk::Call::write) return fail(ENOSPC);
    return {};
  });
  EXPECT_TRUE(put(name_of(2)).failed_with(ENOSPC));
  EXPECT_TRUE(put(name_of(3)).failed_with(ENOBUFS));
  EXPECT_TRUE(get(name_of(2)).failed_with(ENOENT));
  EXPECT_TRUE(get(name_of(1)));
}

}  // namespace
}  // namespace weft::client
