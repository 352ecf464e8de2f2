// Cluster maps, the wishes that are placed on them, and layouts.
#include "common/layout/layout.h"

#include "common/layout/partition.h"
#include "meta/data/placement.h"
#include "tests/fuzz/targets/inputs.pb.h"
#include "tests/fuzz/targets/targets.h"

namespace weft::fuzz {
namespace {

pb::ClusterMap small_map() {
  constexpr uint32_t targets = 3;
  pb::ClusterMap map;
  map.add_servers()->set_node(raw(node_id(Role::meta, 0)));
  map.add_shards()->mutable_copies()->add_members(0);
  for (uint32_t id = 0; id < targets; ++id) {
    auto& server = *map.add_servers();
    server.set_node(raw(node_id(Role::storage, id)));
    server.add_other_addresses("other");
    auto& target = *map.add_targets();
    target.set_id(id);
    target.set_node(server.node());
    target.add_pools("fast");
    for (const char* pool : {"", "fast"}) {
      auto& group = *map.add_groups();
      group.set_id(map.groups_size());
      group.set_pool(pool);
      for (const uint32_t holder : {id, (id + 1) % targets}) {
        group.mutable_copies()->add_homes(holder);
        group.mutable_copies()->add_members(holder);
      }
    }
  }
  return map;
}

std::vector<std::string> seeds() {
  pb::LayoutInput input;
  *input.mutable_map() = small_map();
  *input.mutable_spec() = stock_layout();
  meta::Figures figures;
  *input.mutable_layout() =
      meta::place_file(input.spec(), ClusterMap(input.map()), {ShardId{0}, 0, 0, figures}).value();
  input.mutable_directory()->set_count(-1);
  input.set_offset(5 * mib);
  const std::string stock = input.SerializeAsString();

  auto& extent = *input.mutable_spec()->mutable_extents(1);
  extent.set_pool("fast");
  extent.set_stripe_size(64 * kib);
  extent.set_first_target(2);
  for (const uint32_t target : {0, 2}) extent.add_targets(target);
  return {stock, input.SerializeAsString()};
}

void check_piece(const pb::Layout& layout, uint64_t offset) {
  const Piece piece = piece_at(layout, offset);
  WEFT_ASSERT(piece.length > 0 && (piece.end() - 1) / chunk_size == offset / chunk_size);
  WEFT_ASSERT(piece_at(layout, piece.end() - 1).group == piece.group);
  WEFT_ASSERT(std::ranges::count(groups_of(layout, offset + 1), piece.group) == 1);
}

bool run(std::string_view bytes) {
  pb::LayoutInput input;
  if (!input.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return false;
  const uint64_t offset = input.offset() % max_file_size;
  if (check_layout(input.layout())) check_piece(input.layout(), offset);

  const ClusterMap map(input.map());
  for (const NodeId node : map.storage_nodes()) std::ignore = map.server(node);
  const auto home = [] { return uint64_t{0}; };
  if (const auto ranges = meta::place_directory(input.directory(), map.shard_count(), home)) {
    WEFT_ASSERT(map.node_of(range_of(*ranges, offset).shard));
  }

  meta::Figures figures;
  const meta::Occasion occasion(ShardId{0}, input.turn(), input.spec().placement().seed(), figures);
  const Result<pb::Layout> layout = meta::place_file(input.spec(), map, occasion);
  if (!layout) return false;
  WEFT_ASSERT(check_layout(*layout));
  check_piece(*layout, offset);
  for (const GroupId group : groups_of(*layout)) WEFT_ASSERT(map.node_of(group));
  return true;
}

}  // namespace

Target layout() {
  return {.name = "layout", .is_protobuf = true, .quick_runs = 20000, .seeds = seeds, .run = run};
}

}  // namespace weft::fuzz
