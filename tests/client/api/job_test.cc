#include "client/api/job.h"

#include <gmock/gmock.h>

namespace weft::api {
namespace {

class NoMemory final : public Memory {
  Result<std::unique_ptr<Attachment>> attach(Site& /*site*/) override { return fail(ENODEV); }
};

// One write of ten rows, of 100 bytes each.
class WriteJob : public testing::Test {
 protected:
  static constexpr uint64_t place = 7;

  WriteJob() {
    EXPECT_TRUE(queue_->admit(1));
    job_.add({.ranges = {.offset = 5, .length = 100, .count = 10, .stride = 1000},
              .buffer = std::make_shared<RegisteredBuffer>(std::make_shared<NoMemory>()),
              .place = place});
    job_.grant->mutable_inode()->set_content(pb::Inode::INLINE);  // It needs no layout.
    job_.grant->mutable_inode()->set_data_id(42);
    job_.begin();
  }

  void end_row(uint64_t row, const Status& status = {}) {
    job_.note({.segments = {{.place = place + (row * 100), .length = 100}}}, status);
  }

  // The row that it would go on with after a deadline.
  std::optional<uint64_t> next_row() {
    const auto transfer = Planner(job_.grant->inode(), Direction::write, job_.begin()).next();
    if (!transfer) return std::nullopt;
    const uint64_t row = transfer->runs.front().offset / 1000;
    EXPECT_EQ(transfer->segments.front().place, place + (row * 100));
    return row;
  }

  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>(1);
  Job job_{nullptr, Direction::write, queue_};
};

TEST_F(WriteJob, GoesOnFromItsFirstTransferThatHasNotEnded) {
  for (const uint64_t row : {3, 1, 2, 7, 0}) end_row(row);
  EXPECT_EQ(next_row(), 4);
  for (const uint64_t row : {9, 7, 8, 4, 6, 5}) end_row(row);
  EXPECT_EQ(next_row(), std::nullopt);
}

TEST_F(WriteJob, StartsOverOnceItsGrantIsOutdated) {
  end_row(0);
  end_row(1, fail(ESTALE));
  EXPECT_EQ(next_row(), 0);
  end_row(0);
  job_.rewind();
  EXPECT_EQ(next_row(), 0);
}

TEST_F(WriteJob, PublishesTheMarksOfManyTargetsInPartsAndTheSizeLast) {
  for (uint32_t target = 0; target < 1024; ++target) {
    pb::WriteReply reply;
    reply.add_marks()->set_target(target);
    reply.set_added_bytes(1);
    job_.note(reply);
  }
  const std::vector<pb::Receipt> parts = job_.take_receipts();
  int marks = 0;
  for (const pb::Receipt& part : parts) {
    const bool last = &part == &parts.back();
    EXPECT_LE(part.marks_size(), 384);
    EXPECT_EQ(part.data_id(), 42);
    EXPECT_EQ(part.end(), last ? 9105 : 0);
    EXPECT_EQ(part.added_bytes(), last ? 1024 : 0);
    marks += part.marks_size();
  }
  EXPECT_EQ(marks, 1024);
}

}  // namespace
}  // namespace weft::api
