#include <gmock/gmock.h>

#include "gpu_fixture.h"

namespace weft::gpu {
namespace {

using testing::HasSubstr;

struct Range {
  uint64_t offset;
  uint64_t length;
  uint64_t place;
};

// Around the edges of blocks, messages and chunks, and of the hash's own cases.
constexpr Range awkward_ranges[] = {
    {0, 2 * mib, 0},     {1, 1, 3},        {4095, 2, 0},
    {5000, 200, 1},      {8192, 4096, 8},  {3, 16 * kib, 5},
    {4097, 20000, 4093}, {mib - 7, 15, 2}, {mib - 40001, mib + 80003, 12345}};

TEST_F(Gpu, ReadsUnalignedRangesAndTouchesNothingBeside) {
  const std::string data = noise((2 * mib) + 50000, 1);
  store(0, data);
  const Registered buffer(memory_->span(), path_flags());
  for (const auto [offset, length, place] : awkward_ranges) {
    const uint64_t before = counter(path() + "_read_bytes");
    ASSERT_EQ(weft_read(file_, offset, buffer, place, length), length) << weft_error();
    EXPECT_TRUE(holds(place, data.substr(offset, length))) << offset << "+" << length;
    EXPECT_EQ(counter(path() + "_read_bytes") - before, length);
    clear();
  }
}

TEST_F(Gpu, WritesUnalignedRanges) {
  const std::string source = noise(memory_size, 2);
  ASSERT_TRUE(memory_->write(0, source));
  const Registered buffer(memory_->span(), path_flags());
  std::string expected;
  for (const auto [offset, length, place] : awkward_ranges) {
    const uint64_t before = counter(path() + "_write_bytes");
    ASSERT_EQ(weft_write(file_, offset, buffer, place, length), length) << weft_error();
    EXPECT_EQ(counter(path() + "_write_bytes") - before, length);
    expected.resize(std::max(expected.size(), offset + length));
    expected.replace(offset, length, source, place, length);
  }
  EXPECT_TRUE(same_bytes(stored(), expected));
}

TEST_F(Gpu, AReadStopsAtTheEndOfTheFile) {
  const std::string data = noise(100001, 3);
  store(0, data);
  const Registered buffer(memory_->span(), path_flags());
  EXPECT_EQ(weft_read(file_, data.size(), buffer, 0, mib), 0);
  EXPECT_EQ(weft_read(file_, gib, buffer, 0, mib), 0);
  EXPECT_EQ(weft_read(file_, 10, buffer, 7, 2 * mib), data.size() - 10) << weft_error();
  EXPECT_TRUE(holds(7, data.substr(10)));
}

TEST_F(Gpu, HolesReadAsZeros) {
  const std::string piece = noise(5000, 4);
  store(70001, piece);
  store((2 * mib) + 9, piece);
  std::string expected((2 * mib) + (100 * kib), '\0');
  ASSERT_WEFT(weft_truncate(file_, expected.size()));
  expected.replace(70001, piece.size(), piece).replace((2 * mib) + 9, piece.size(), piece);

  EXPECT_EQ(weft_read(file_, 0, Registered(memory_->span(), path_flags()), 0, memory_size),
            expected.size())
      << weft_error();
  EXPECT_TRUE(holds(0, expected));
}

TEST_F(Gpu, SmallTransfersAreCountedAsStagedOnEitherPath) {
  const std::string data = noise(100, 5);
  ASSERT_TRUE(memory_->write(0, data));
  const Registered buffer(memory_->span());
  const uint64_t before = counter("staged_read_bytes") + counter("staged_write_bytes");
  ASSERT_EQ(weft_write(file_, 0, buffer, 0, data.size()), data.size()) << weft_error();
  clear();
  ASSERT_EQ(weft_read(file_, 0, buffer, 9, data.size()), data.size()) << weft_error();
  EXPECT_TRUE(holds(9, data));
  EXPECT_EQ(counter("staged_read_bytes") + counter("staged_write_bytes") - before, 2 * data.size());
}

TEST_F(Gpu, ASliceOfATensorArrivesPacked) {
  const std::string data = noise(mib, 6);
  store(0, data);
  const Registered buffer(memory_->span(), path_flags());
  const weft_request slice{.operation = WEFT_READ,
                           .file = file_,
                           .buffer = buffer,
                           .offset = 11,
                           .buffer_offset = 1,
                           .length = 1000,
                           .count = 100,
                           .stride = 8000};
  weft_queue queue = 0;
  weft_completion done{};
  ASSERT_WEFT(weft_queue_create(1, &queue));
  ASSERT_WEFT(weft_submit(queue, &slice, 1));
  ASSERT_EQ(weft_wait(queue, &done, 1, 1, -1), 1);
  ASSERT_EQ(done.result, slice.count * slice.length) << weft_error();
  ASSERT_WEFT(weft_queue_destroy(queue));

  std::string rows;
  for (uint64_t row = 0; row < slice.count; ++row) {
    rows += data.substr(slice.offset + (row * slice.stride), slice.length);
  }
  EXPECT_TRUE(holds(1, rows));
}

TEST_F(Gpu, AWriteWaitsForTheWorkThatMakesItsBytes) {
  const std::string data = noise(60000, 7);
  const Registered buffer(memory_->span(), path_flags());
  cuda::Stream stream = nullptr;
  ASSERT_EQ(driver()->create_stream(&stream, cuda::stream_non_blocking), cuda::Code::success);
  driver()->copy_to_device(as_pointer(memory_->span().data()), data.data(), data.size(), stream);

  EXPECT_EQ(weft_write(file_, 0, buffer, 0, data.size()), data.size()) << weft_error();
  EXPECT_TRUE(same_bytes(stored(), data));
  driver()->destroy_stream(stream);
}

TEST_F(Gpu, StrictModeGoesDirectOrFailsWithTheReason) {
  const std::string data = noise(100000, 8);
  store(0, data);
  const Registered buffer(memory_->span(), WEFT_STRICT);
  const uint64_t before = counter("staged_read_bytes") + counter("staged_write_bytes");
  if (path() == "direct") {
    EXPECT_EQ(weft_read(file_, 0, buffer, 0, data.size()), data.size()) << weft_error();
    EXPECT_TRUE(holds(0, data));
  } else {
    EXPECT_EQ(weft_read(file_, 0, buffer, 0, data.size()), -EOPNOTSUPP);
    EXPECT_THAT(weft_error(), testing::ContainsRegex("no direct path.*(RDMA|peermem|kernel)"));
    EXPECT_EQ(weft_write(file_, 0, buffer, 0, 10), -EOPNOTSUPP);
    EXPECT_TRUE(holds(0, ""));
    EXPECT_TRUE(same_bytes(stored(), data));
  }
  EXPECT_EQ(counter("staged_read_bytes") + counter("staged_write_bytes"), before);
}

TEST_F(Gpu, StrictModeRefusesAFileThatLivesInItsInode) {
  constexpr size_t size = 3000;
  ASSERT_WEFT(weft_truncate(file_, size));  // A write would move it to the targets.
  {
    const Registered strict(memory_->span(), WEFT_STRICT);
    EXPECT_EQ(weft_read(file_, 0, strict, 0, size), -EOPNOTSUPP);
    EXPECT_THAT(weft_error(), HasSubstr(path() == "direct" ? "its inode" : "no direct path"));
    EXPECT_TRUE(holds(0, ""));
  }
  EXPECT_EQ(weft_read(file_, 0, Registered(memory_->span()), 0, size), size) << weft_error();
  EXPECT_TRUE(holds(0, std::string(size, '\0')));
}

TEST_F(Gpu, TheCheckCommandTellsThePath) {
  const std::string report = run_check();
  fmt::print("{}", report);

  store(0, noise(mib, 10));
  const uint64_t before = counter("direct_read_bytes");
  ASSERT_EQ(weft_read(file_, 0, Registered(memory_->span()), 0, mib), mib) << weft_error();
  const std::string taken = counter("direct_read_bytes") - before == mib ? "direct" : "staged";
  EXPECT_EQ(taken, path());
  EXPECT_THAT(report, testing::StartsWith(R"({"path":")" + taken + '"'));
  EXPECT_THAT(report, HasSubstr(R"("trial":{")"));
  EXPECT_THAT(run_check("CUDA_VISIBLE_DEVICES="),
              HasSubstr(R"("path":"none","reason":"CUDA finds no GPU)"));
}

}  // namespace
}  // namespace weft::gpu
