// Frames, through real endpoints into the handlers of the coordinator, shards and storage servers.
#include <set>

#include "tests/fuzz/targets/inputs.pb.h"
#include "tests/fuzz/targets/targets.h"
#include "tests/fuzz/targets/world.h"

namespace weft::fuzz {
namespace {

constexpr uint32_t copies = 2;
constexpr int max_frames = 32;
constexpr Duration longest_waits = 4s;

// Above any id of the world's own calls, so that no request is taken for a resend.
constexpr uint64_t first_request_id = uint64_t{1} << 40;

using Frames = std::vector<pb::WireInput::Frame>;

// Collects what the world's own nodes ask of its servers, until the world ends.
void record(World& world, const std::shared_ptr<Frames>& into) {
  world.simulation().network().set_filter(
      [&world, into](const Address&, const Address& to, std::string_view bytes) {
        const Frame frame = take_frame(bytes).value();
        const FrameHeader& header = frame.header;
        if (header.kind != FrameKind::request && header.kind != FrameKind::hello) return true;
        for (uint32_t server = 0; server < world.server_count(); ++server) {
          if (to != World::address_of(server)) continue;
          pb::WireInput::Frame& kept = into->emplace_back();
          kept.set_server(server);
          kept.set_kind(raw(header.kind));
          kept.set_method(header.method);
          kept.set_slot(header.slot + slots_per_lane - 8);  // One that its real sender leaves free.
          kept.set_sender(header.sender);
          kept.set_channel(header.channel);
          kept.set_session(header.session);
          kept.set_address(std::string(frame.address));
          kept.set_body(std::string(frame.body));
        }
        return true;
      });
}

std::string input_of(const Frames& frames) {
  pb::WireInput input;
  input.mutable_frames()->Add(frames.begin(), frames.end());
  return input.SerializeAsString();
}

// For each step, all that the client sends; and each other method once, those of a restart too.
std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  std::set<uint32_t> seen;
  const auto add_new_methods = [&](const Frames& frames) {
    for (const auto& frame : frames) {
      if (seen.insert(frame.method()).second) inputs.push_back(input_of({frame}));
    }
  };
  for (const World::Step step : World::steps()) {
    const auto frames = std::make_shared<Frames>();
    World world(copies);
    record(world, frames);
    WEFT_ASSERT(world.run(step));
    world.simulation().run_for(1100ms);
    add_new_methods(*frames);
    std::erase_if(
        *frames, [](const auto& frame) { return role_of(NodeId{frame.sender()}) != Role::client; });
    inputs.push_back(input_of(*frames));
  }

  const auto frames = std::make_shared<Frames>();
  World world(copies);
  std::map<std::pair<uint32_t, uint64_t>, pb::WireInput::Frame> open;  // By server and sender.
  record(world, frames);
  world.simulation().run_for(1100ms);
  for (const auto& frame : *frames) open.try_emplace({frame.server(), frame.sender()}, frame);
  world.crash();
  WEFT_ASSERT(world.start());
  world.simulation().run_for(3s);
  // The restart has made new channels, which the inputs' worlds do not have.
  for (auto& frame : *frames) {
    const auto like =
        std::ranges::find(open, frame.server(), [](const auto& item) { return item.first.first; });
    if (frame.kind() == raw(FrameKind::hello) || like == open.end()) continue;
    const auto same = open.find({frame.server(), frame.sender()});
    const pb::WireInput::Frame& model = (same != open.end() ? same : like)->second;
    frame.set_sender(model.sender());
    frame.set_channel(model.channel());
  }
  add_new_methods(*frames);
  return inputs;
}

void send(Transport& transport, const Address& to, const pb::WireInput::Frame& given, uint64_t id) {
  if (!given.unsealed().empty()) {
    return transport.send(
        to, std::array{std::string_view(given.unsealed()).substr(0, max_message_size)});
  }
  // The world's nodes all have this key.
  const Secret shared = Key().secret();
  const Secret secret = given.kind() == raw(FrameKind::hello)
                            ? handshake_secret(shared)
                            : channel_secret(shared, NodeId{given.sender()}, given.channel());
  send_frame(transport, to,
             {.header = {.kind = static_cast<FrameKind>(given.kind() & UINT8_MAX),
                         .method = static_cast<uint16_t>(given.method()),
                         .slot = static_cast<uint16_t>(given.slot()),
                         .sender = given.sender(),
                         .channel = given.channel(),
                         .session = given.session(),
                         .request_id = id,
                         .watermark = given.watermark()},
              .address = std::string_view(given.address()).substr(0, max_address_size),
              .body = std::string_view(given.body()).substr(0, max_body_size)},
             secret);
}

bool run(std::string_view bytes) {
  pb::WireInput input;
  if (!input.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return false;
  int served = 0;
  World world(copies);
  Simulation& simulation = world.simulation();
  simulation.network().set_filter([&served](const Address&, const Address&, std::string_view sent) {
    const Result<Frame> frame = take_frame(sent);
    served += frame && frame->header.kind == FrameKind::reply && frame->header.error == 0 &&
                      frame->header.request_id >= first_request_id
                  ? 1
                  : 0;
    return true;
  });

  Process& stranger = simulation.start("stranger");
  const Instant end = simulation.now() + longest_waits;
  const int count = std::min(input.frames_size(), max_frames);
  for (int i = 0; i < count; ++i) {
    const pb::WireInput::Frame& frame = input.frames(i);
    const Address to = World::address_of(frame.server() % world.server_count());
    stranger.enter([&] { send(stranger.transport(), to, frame, first_request_id + i); });
    simulation.run_for(10ms +
                       std::clamp<Duration>(end - simulation.now(), 0s, frame.wait_ms() * 1ms));
  }
  // What the frames have left in the stores must do no harm later either.
  simulation.run_for(1100ms);
  std::ignore = world.run(World::steps().front());
  return count > 0 && served >= count;
}

}  // namespace

Target wire() {
  return {.name = "wire", .is_protobuf = true, .quick_runs = 300, .seeds = seeds, .run = run};
}

}  // namespace weft::fuzz
