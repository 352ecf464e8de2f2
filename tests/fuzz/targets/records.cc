// The stores of a coordinator, of targets and of shards, opened and used with records changed.
#include <set>

#include "tests/fuzz/targets/inputs.pb.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/fuzz/targets/world.h"

namespace weft::fuzz {
namespace {

// With one copy, nothing but the changed record can be read.
constexpr uint32_t copies = 1;

Task<Status> leave_unfinished_work(client::Client* client) {
  const std::vector<World::Step> steps = World::steps();
  for (const World::Step step : std::span(steps).last(2)) WEFT_CO_TRY(co_await step(client));
  co_return {};
}

void stop_in_mid_work(World& world) {
  WEFT_ASSERT(world.run(leave_unfinished_work));
  world.crash();
}

void add_edit(pb::RecordsInput& input, uint32_t server, const Batch::Change& change) {
  auto& edit = *input.add_edits();
  edit.set_server(server);
  edit.set_key(change.key);
  if (change.value) edit.set_value(*change.value);
}

// Each record as it is, and one of each kind that is there only while a transaction runs.
std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  std::set<std::pair<uint32_t, char>> kinds;
  const auto add = [&](uint32_t server, const Batch::Change& change) {
    pb::RecordsInput input;
    add_edit(input, server, change);
    inputs.push_back(input.SerializeAsString());
  };
  World world(copies);
  stop_in_mid_work(world);
  for (uint32_t server = 0; server < world.server_count(); ++server) {
    for (const auto& [key, value] : world.store(server).contents()) {
      kinds.emplace(server, key.front());
      add(server, {.key = key, .value = value});
    }
    world.store(server).before_write([&, server](const Batch& batch) {
      for (const Batch::Change& change : batch.changes) {
        if (change.value && kinds.emplace(server, change.key.front()).second) add(server, change);
      }
      return Status();
    });
  }
  WEFT_ASSERT(world.start());
  for (const World::Step step : World::steps()) WEFT_ASSERT(world.run(step));
  world.simulation().run_for(3s);
  return inputs;
}

bool run(std::string_view bytes) {
  pb::RecordsInput input;
  if (!input.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return false;
  World world(copies);
  stop_in_mid_work(world);
  for (const auto& edit : input.edits()) {
    Batch batch;
    batch.changes.push_back(
        {.key = edit.key(),
         .value = edit.has_value() ? std::optional(edit.value()) : std::nullopt});
    WEFT_ASSERT(world.store(edit.server() % world.server_count()).write(batch));
  }
  if (!world.start()) return false;
  bool whole = true;
  for (const World::Step step : World::steps()) whole = world.run(step) && whole;
  world.simulation().run_for(1100ms);
  return whole;
}

}  // namespace

Target records() {
  return {.name = "records", .is_protobuf = true, .quick_runs = 500, .seeds = seeds, .run = run};
}

}  // namespace weft::fuzz
