#include "common/layout/layout.h"

#include <gmock/gmock.h>

#include "common/layout/checksum.h"
#include "common/layout/partition.h"
#include "tools/sim/core/timeline.h"

// The literal values here are part of the disk format. If one changes, old data is lost.
namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void add_extent(pb::Layout& layout, uint64_t end, uint64_t stripe_size,
                const std::vector<uint32_t>& groups) {
  auto& extent = *layout.add_extents();
  extent.set_end(end);
  extent.set_stripe_size(stripe_size);
  extent.mutable_groups()->Add(groups.begin(), groups.end());
}

pb::Layout three_extents() {
  pb::Layout layout;
  add_extent(layout, 1536 * kib, 64 * kib, {9});
  add_extent(layout, 8 * mib, 192 * kib, {1, 2, 3});
  add_extent(layout, 0, 4 * mib, {7, 2});
  return layout;
}

TEST(Layout, OffsetsMapToPinnedGroups) {
  const auto at = [layout = three_extents()](uint64_t offset) {
    const Piece piece = piece_at(layout, offset);
    return std::pair<int, uint64_t>(raw(piece.group), piece.end());
  };
  EXPECT_EQ(at(0), std::pair(9, mib));
  EXPECT_EQ(at(mib + 5), std::pair(9, 1536 * kib));
  EXPECT_EQ(at(1536 * kib), std::pair(3, 1728 * kib));
  EXPECT_EQ(at(1920 * kib), std::pair(2, 2 * mib));
  EXPECT_EQ(at(8 * mib), std::pair(7, 9 * mib));
  EXPECT_EQ(at(12 * mib), std::pair(2, 13 * mib));
  EXPECT_EQ(at(max_file_size - 1), std::pair(2, max_file_size));
}

TEST(Layout, APieceStaysInOneChunkAndOneGroup) {
  const pb::Layout layout = three_extents();
  SeededRandom random(1);
  for (int i = 0; i < 2000; ++i) {
    const Piece piece = piece_at(layout, random.below(20 * mib));
    ASSERT_GT(piece.length, 0);
    ASSERT_EQ(piece.offset / chunk_size, (piece.end() - 1) / chunk_size);
    const Piece rest = piece_at(layout, piece.offset + random.below(piece.length));
    ASSERT_EQ(rest.group, piece.group);
    ASSERT_EQ(rest.end(), piece.end());
  }
}

TEST(Layout, OnlyExtentsBelowTheEndGiveGroups) {
  EXPECT_THAT(groups_of(three_extents(), 0), ElementsAre());
  EXPECT_THAT(groups_of(three_extents(), 1536 * kib), ElementsAre(GroupId{9}));
  EXPECT_THAT(groups_of(three_extents()),
              ElementsAre(GroupId{1}, GroupId{2}, GroupId{3}, GroupId{7}, GroupId{9}));
}

TEST(Layout, LayoutsThatArithmeticCannotUseAreRefused) {
  EXPECT_TRUE(check_layout(three_extents()));
  EXPECT_FALSE(check_layout({}));
  const auto refused = [](int index, auto change) {
    pb::Layout layout = three_extents();
    change(*layout.mutable_extents(index));
    return check_layout(layout).failed_with(EINVAL);
  };
  EXPECT_TRUE(refused(0, [](auto& extent) { extent.set_stripe_size(0); }));
  EXPECT_TRUE(refused(1, [](auto& extent) { extent.clear_groups(); }));
  EXPECT_TRUE(refused(1, [](auto& extent) { extent.set_end(mib); }));
  EXPECT_TRUE(refused(1, [](auto& extent) { extent.set_end(0); }));
  EXPECT_TRUE(refused(2, [](auto& extent) { extent.set_end(gib); }));
}

TEST(Layout, ImpossibleWishesAreRefusedWithTheReason) {
  EXPECT_TRUE(check_spec(stock_layout()));
  const auto reason = [](auto change) {
    pb::LayoutSpec spec = stock_layout();
    change(*spec.mutable_extents(0));
    const Status checked = check_spec(spec);
    return checked ? "" : checked.error().cause;
  };
  EXPECT_THAT(reason([](auto& extent) { extent.set_stripe_size(1000); }), HasSubstr("64 KiB"));
  EXPECT_THAT(reason([](auto& extent) { extent.set_stripe_count(-2); }), HasSubstr("stripe count"));
  const auto repeat_a_target = [](auto& extent) { extent.mutable_targets()->Resize(2, 4); };
  EXPECT_THAT(reason(repeat_a_target), HasSubstr("twice"));
}

TEST(Partition, NameHashesArePinned) {
  EXPECT_EQ(name_hash("a"), 0x26c632b61e964e1f);
  EXPECT_EQ(name_hash("checkpoint.pt"), 0x26b0a679055d81d8);
  EXPECT_EQ(name_hash("model-00001-of-00008.safetensors"), 0x28d8011696470859);
}

TEST(Partition, RangesCoverEveryHashAndShareNamesEvenly) {
  const std::array shards{ShardId{2}, ShardId{0}, ShardId{1}};
  const pb::PartitionMap map = spread_over(shards);
  EXPECT_EQ(range_of(map, 0).shard, ShardId{2});
  EXPECT_EQ(range_of(map, 0x1555555555555554).shard, ShardId{2});
  EXPECT_EQ(range_of(map, 0x1555555555555555).shard, ShardId{0});
  EXPECT_EQ(range_at(map, 0).last + 1, range_at(map, 1).first);
  EXPECT_EQ(range_of(map, max_name_hash).last, max_name_hash);

  std::array<int, 3> counts{};
  for (int i = 0; i < 9000; ++i) {
    ++counts.at(raw(range_of(map, name_hash("sample" + std::to_string(i))).shard));
  }
  for (const int count : counts) EXPECT_NEAR(count, 3000, 300);
}

TEST(Partition, NamesArePlainBytesWithinTheLimit) {
  EXPECT_TRUE(check_name(std::string(255, '\xff')));
  EXPECT_TRUE(check_name(std::string(256, 'a')).failed_with(ENAMETOOLONG));
  using namespace std::string_view_literals;
  for (const std::string_view name : {""sv, "."sv, ".."sv, "a/b"sv, "a\0b"sv}) {
    EXPECT_TRUE(check_name(name).failed_with(EINVAL)) << name;
  }
}

TEST(Checksum, ValuesArePinned) {
  EXPECT_EQ(checksum(""), 0x2d06800538d394c2);
  EXPECT_EQ(checksum(std::string(4096, '\0')), 0x93d76fe148c689ba);
  EXPECT_EQ(checksum(std::string(4096, 'w')), 0x3118a83eb88464ee);
}

TEST(Checksum, BlocksAreAlignedByFileOffset) {
  const std::string bytes = "a" + std::string(4096, 'w') + "checkpoint.pt";
  std::vector<uint64_t> sums(blocks_touched(4095, bytes.size()));
  checksum_blocks(4095, bytes, sums);
  EXPECT_THAT(sums, ElementsAre(0xe6c632b61e964e1f, 0x3118a83eb88464ee, 0xa6b0a679055d81d8));
}

TEST(Checksum, AFlippedBitIsFoundInItsBlock) {
  std::string bytes(10000, 'x');
  std::vector<uint64_t> sums(blocks_touched(100, bytes.size()));
  checksum_blocks(100, bytes, sums);
  EXPECT_EQ(find_corruption(100, bytes, sums), std::nullopt);
  EXPECT_EQ(find_corruption(100, bytes, std::span(sums).first(2)), 100);
  bytes[3996] ^= 1;
  EXPECT_EQ(find_corruption(100, bytes, sums), 4096);
}

}  // namespace
}  // namespace weft
