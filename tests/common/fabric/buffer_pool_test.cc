#include "common/fabric/buffer_pool.h"

#include <set>

#include <gtest/gtest.h>

#include "tests/fakes/simulation.h"

namespace weft {
namespace {

class Buffers : public testing::Test {
 protected:
  std::vector<BufferRef> take_all() {
    std::vector<BufferRef> taken;
    while (BufferRef buffer = pool_->try_acquire()) taken.push_back(std::move(buffer));
    return taken;
  }

  Simulation simulation_{1};
  Process& process_ = simulation_.start("node");
  std::optional<BufferPool> pool_{std::in_place, process_.transport(), Access::remote, 16 * mib};
};

TEST_F(Buffers, AreAlignedApartAndWithinTheBudget) {
  const std::vector<BufferRef> taken = take_all();
  EXPECT_EQ(taken.size(), pool_->size());
  EXPECT_EQ(pool_->available(), 0);
  EXPECT_GT(taken.size(), 8);
  EXPECT_LE(taken.size() * (Buffer::headroom + Buffer::capacity), 16 * mib);

  std::set<uintptr_t> starts;
  for (const BufferRef& buffer : taken) starts.insert(reinterpret_cast<uintptr_t>(buffer->data()));
  for (uintptr_t last_end = 0; const uintptr_t start : starts) {
    EXPECT_EQ(start % (4 * kib), 0);
    EXPECT_GE(start - Buffer::headroom, std::exchange(last_end, start + Buffer::capacity));
  }
}

TEST_F(Buffers, AcquireWaitsForTheLastReferenceToGo) {
  std::vector<BufferRef> taken = take_all();
  BufferRef copy = taken.back();
  const char* place = copy->data();
  BufferRef granted;
  process_.spawn([](BufferPool* pool, BufferRef* into) -> Task<> {
    *into = (co_await pool->acquire()).value();
  }(&*pool_, &granted));

  taken.pop_back();
  simulation_.run_for(1s);
  EXPECT_FALSE(granted);
  copy.reset();
  simulation_.run_for(1ms);
  ASSERT_TRUE(granted);
  EXPECT_EQ(granted->data(), place);
}

TEST_F(Buffers, AcquireFailsWhenNoneEverComesBack) {
  const std::vector<BufferRef> taken = take_all();
  EXPECT_TRUE(simulation_.run(process_, pool_->acquire(), 1h).failed_with(EIO));
}

TEST_F(Buffers, OneThatOutlivesItsPoolCanStillBeReached) {
  const BufferRef kept = pool_->try_acquire();
  pool_.reset();
  Process& peer = simulation_.start("peer");
  std::string text = "late";
  const auto region = peer.transport().register_memory(text, Access::local).value();
  ASSERT_TRUE(simulation_.run(peer, peer.transport().push("node", text, *region, kept->remote())));
  EXPECT_EQ(std::string_view(kept->data(), 4), "late");
}

}  // namespace
}  // namespace weft
