#include <gmock/gmock.h>

#include "common/proto/base.pb.h"
#include "common/proto/trust.pb.h"
#include "common/rpc/endpoint.h"
#include "tests/fakes/simulation.h"

namespace weft {
namespace {

using testing::HasSubstr;

// Any message will do: `format_version` is the job's number, and `owner` its padding.
using Job = pb::StoreIdentity;

constexpr Method<Job, Job> work{{100, "work", Repeat::replay}};
constexpr Method<Job, Job> park{{101, "park", Repeat::rerun, Lane::waiting}};
constexpr NodeId server_id = node_id(Role::storage, 2);
constexpr NodeId client_id = node_id(Role::client, 7);
constexpr Duration deadline = 30s;

Job job(uint32_t number) {
  Job message;
  message.set_format_version(number);
  return message;
}

Task<> store(Task<Result<Job>> call, std::vector<Result<Job>>* into) {
  Result<Job> result = co_await call;
  into->push_back(std::move(result));
}

struct Pair {
  explicit Pair(uint64_t seed) : simulation(seed) {
    start_server();
    client.set_address(server_id, "node7");
  }

  void start_server(std::string cluster = "c") {
    server_process = &simulation.start("node7");
    server = &server_process->make<Endpoint>(
        server_process->transport(), server_process->node(std::move(cluster), server_id), deadline);
    server->serve(work, this, &Pair::on_work);
    server->serve(park, this, &Pair::on_park);
    server->open();
  }

  Task<Result<Job>> on_work(Caller caller, Job request) {
    *caller.time = server_time;
    ++runs[request.format_version()];
    co_await sleep_for(work_time);
    if (request.cluster() == "refuse") co_return fail(ENOSPC, "target 3 is full");
    if (request.cluster() == "inflate") request.set_owner(std::string(max_message_size, 'x'));
    co_return request;
  }

  Task<Result<Job>> on_park(Caller /*caller*/, Job request) {
    co_await parked.wait();
    co_return request;
  }

  Result<Job> call(const Job& request, CallOptions options = {}) {
    return simulation.run(client_process,
                          client.call(work, server_id, request, std::move(options)));
  }
  void start_call(const Method<Job, Job>& method, uint32_t number, CallOptions options = {}) {
    client_process.spawn(
        store(client.call(method, server_id, job(number), std::move(options)), &results));
  }
  void await_results(size_t count) {
    ASSERT_TRUE(simulation.run_until([&] { return results.size() == count; }));
  }

  void run_jobs_on_a_bad_network(uint32_t count) {
    simulation.network().faults() = {.loss = 0.15, .duplication = 0.3, .reordering = 0.3};
    for (uint32_t i = 0; i < count; ++i) start_call(work, i);
    await_results(count);
    simulation.run_for(5s);
  }

  std::map<uint32_t, int> runs;
  std::vector<Result<Job>> results;
  Duration work_time = 1ms;
  ServerTime server_time;
  WaitQueue parked;
  Simulation simulation;
  Process* server_process = nullptr;
  Endpoint* server = nullptr;
  Process& client_process = simulation.start("client");
  Endpoint& client = client_process.make<Endpoint>(client_process.transport(),
                                                   client_process.node("c", client_id), deadline);
};

class Rpc : public testing::Test, public Pair {
 protected:
  Rpc() : Pair(1) {}

  // Lends the server memory for one call, and gives a way to see when it is let go.
  std::weak_ptr<const void> start_exposing_call(uint32_t number) {
    const auto memory = std::make_shared<int>();
    start_call(work, number, {.exposed = memory});
    return memory;
  }

  // Sends bytes to the server from a process with no endpoint, and gives what comes back.
  std::string exchange(std::string_view bytes) {
    std::string answer;
    stranger_.transport().set_receiver([&](std::string_view message) { answer += message; });
    stranger_.transport().send("node7", std::array{bytes});
    simulation.run_for(10ms);
    stranger_.transport().set_receiver({});
    return answer;
  }

  static std::string framed(FrameHeader header, std::string_view body) {
    header.sender = raw(stranger_id);
    Frame frame{.header = header, .address = "stranger", .body = body};
    const Secret shared = Key().secret();
    seal(frame, header.kind == FrameKind::hello
                    ? handshake_secret(shared)
                    : channel_secret(shared, stranger_id, header.channel));
    std::string bytes(reinterpret_cast<const char*>(&frame.header), sizeof header);
    return bytes.append(frame.address).append(body);
  }

  static std::string hello(uint16_t oldest, uint16_t newest, uint64_t challenge = 0) {
    pb::Hello message;
    message.set_challenge(challenge);
    message.set_oldest_protocol(oldest);
    message.set_newest_protocol(newest);
    message.set_cluster("c");
    message.set_from_node(raw(stranger_id));
    message.set_to_node(raw(server_id));
    return framed({.version = newest, .kind = FrameKind::hello}, message.SerializeAsString());
  }

  static Frame frame_in(std::string_view bytes) { return take_frame(bytes).value(); }

  uint64_t open_channel() {
    pb::Welcome welcome;
    for (int round = 0; round < 2; ++round) {
      const std::string answer = exchange(hello(1, protocol_version + 1, welcome.challenge()));
      EXPECT_TRUE(welcome.ParseFromString(std::string(frame_in(answer).body)));
    }
    EXPECT_EQ(welcome.protocol(), protocol_version);
    return welcome.channel();
  }

  static constexpr NodeId stranger_id = node_id(Role::client, 8);
  Process& stranger_ = simulation.start("stranger");
};

TEST(RpcUnderFaults, EachRequestTakesEffectOnceDespiteLossDuplicationAndReordering) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Pair pair(seed);
    pair.run_jobs_on_a_bad_network(300);
    std::set<uint32_t> answered;
    for (const auto& result : pair.results) {
      ASSERT_TRUE(result) << result.error().message();
      answered.insert(result->format_version());
    }
    ASSERT_EQ(answered.size(), 300);
    for (const auto& [number, count] : pair.runs) ASSERT_EQ(count, 1) << number;
  }
}

TEST(RpcUnderFaults, TheSameSeedGivesTheSameTrace) {
  const auto trace = [](uint64_t seed) {
    Pair pair(seed);
    pair.simulation.timeline().keep_lines();
    pair.run_jobs_on_a_bad_network(50);
    return std::pair(pair.simulation.trace_hash(), pair.simulation.timeline().lines());
  };
  EXPECT_EQ(trace(1), trace(1));
  EXPECT_NE(trace(1).first, trace(2).first);
}

TEST_F(Rpc, AReplySaysWhereTheServersTimeWent) {
  work_time = 10ms;
  server_time = {.queued = 5ms, .moving = 2ms, .target = TargetId{0}};
  std::vector<CallReport> reports;
  ASSERT_TRUE(call(job(1), {.reports = &reports}));
  ASSERT_EQ(reports.size(), 1);
  EXPECT_EQ(reports[0].server, server_id);
  EXPECT_EQ(reports[0].target, TargetId{0});
  EXPECT_EQ(reports[0].queued, 5ms);
  EXPECT_EQ(reports[0].served, 3ms);
  EXPECT_GT(reports[0].ended - reports[0].sent, 10ms);
}

TEST_F(Rpc, AFailureKeepsItsErrnoAndCause) {
  Job request = job(1);
  request.set_cluster("refuse");
  const auto reply = call(request);
  ASSERT_TRUE(reply.failed_with(ENOSPC));
  EXPECT_EQ(reply.error().cause, "target 3 is full");
}

TEST_F(Rpc, OversizedMessagesAndUnknownMethodsFailAtOnce) {
  Job request = job(1);
  request.set_cluster("inflate");
  EXPECT_TRUE(call(request).failed_with(EMSGSIZE));
  request.set_owner(std::string(max_message_size, 'x'));
  EXPECT_TRUE(call(request).failed_with(EMSGSIZE));
  EXPECT_EQ(runs[1], 1);
  start_call({{999, "unknown"}}, 2);
  await_results(1);
  EXPECT_TRUE(results[0].failed_with(ENOSYS));
}

TEST_F(Rpc, ASlowRequestIsNotRunAgainByItsResends) {
  work_time = 10s;
  EXPECT_TRUE(call(job(1)));
  EXPECT_EQ(runs[1], 1);
}

TEST_F(Rpc, TheDeadlineNamesTheServer) {
  simulation.network().partition("client", "node7");
  const Instant start = simulation.now();
  const auto reply = call(job(1));
  ASSERT_TRUE(reply.failed_with(ETIMEDOUT));
  EXPECT_THAT(reply.error().cause, HasSubstr("storage 2 (node7) has not answered work for 30 s"));
  EXPECT_NEAR(in_seconds(simulation.now() - start), 30, 0.1);
  simulation.network().heal();
  EXPECT_TRUE(call(job(2)));
}

TEST_F(Rpc, ARestartStallsACallAndTellsItsCaller) {
  work_time = 1s;
  bool sent_twice = false;
  start_call(work, 1, {.sent_twice = &sent_twice});
  simulation.run_for(500ms);
  server_process->crash();
  simulation.run_for(10s);
  start_server();
  await_results(1);
  EXPECT_TRUE(results[0]);
  EXPECT_TRUE(sent_twice);
  EXPECT_EQ(runs[1], 2);
}

TEST_F(Rpc, AFullLaneLeavesTheOthersFree) {
  for (uint32_t i = 0; i < slots_per_lane + 10; ++i) start_call(park, i);
  EXPECT_TRUE(call(job(1)));
  EXPECT_EQ(server->calls_served().at("park"), slots_per_lane);
  parked.wake_all();
  simulation.run_for(10ms);
  parked.wake_all();
  await_results(slots_per_lane + 10);
  for (const auto& result : results) EXPECT_TRUE(result);
}

TEST_F(Rpc, ACallThatWaitsForASlotKeepsItsDeadlineAndLeaksNoSlot) {
  for (uint32_t i = 0; i < slots_per_lane; ++i) start_call(park, i);
  start_call(park, 1000, {.timeout = 1s});
  start_call(park, 1001);
  simulation.run_for(2s);
  ASSERT_EQ(results.size(), 1);
  EXPECT_TRUE(results[0].failed_with(ETIMEDOUT));
  for (int round = 0; round < 2; ++round) {
    server_process->enter([&] { parked.wake_all(); });
    simulation.run_for(1s);
  }
  ASSERT_EQ(results.size(), slots_per_lane + 2);
  EXPECT_EQ(results.back().value().format_version(), 1001);
}

TEST_F(Rpc, AServerCanCallAClientThatHasCalledIt) {
  client.serve(work, static_cast<Pair*>(this), &Pair::on_work);
  client.open();
  ASSERT_TRUE(call(job(1)));
  EXPECT_TRUE(simulation.run(*server_process, server->call(work, client_id, job(2))));
  EXPECT_EQ(client.calls_served().at("work"), 1);
}

TEST_F(Rpc, ExposedMemoryIsHeldPastTheDeadlineUntilAFrozenServerAnswers) {
  ASSERT_TRUE(call(job(0)));
  server_process->pause();
  const auto memory = start_exposing_call(1);
  await_results(1);
  EXPECT_TRUE(results[0].failed_with(ETIMEDOUT));

  const auto never_sent = start_exposing_call(2);
  await_results(2);
  EXPECT_TRUE(never_sent.expired());
  EXPECT_FALSE(memory.expired());

  work_time = 20s;
  server_process->resume();
  start_call(park, 3);
  simulation.run_for(10s);
  EXPECT_FALSE(memory.expired());
  simulation.run_for(11s);
  EXPECT_TRUE(memory.expired());
}

TEST_F(Rpc, ExposedMemoryIsNotShownToASecondProcessAndIsLetGoAfterADrain) {
  work_time = 1s;
  const auto memory = start_exposing_call(1);
  simulation.run_for(100ms);
  server_process->crash();
  start_server();
  await_results(1);
  EXPECT_TRUE(results[0].failed_with(ECONNRESET));
  EXPECT_FALSE(memory.expired());
  simulation.run_for(5s);
  EXPECT_TRUE(memory.expired());
  EXPECT_EQ(runs[1], 1);
}

TEST_F(Rpc, ExposedMemoryIsLetGoOnceAPartitionThatLostTheReplyHasHealed) {
  work_time = 1s;
  const auto memory = start_exposing_call(1);
  simulation.run_for(100ms);
  simulation.network().isolate("node7");
  await_results(1);
  simulation.network().heal();
  EXPECT_FALSE(memory.expired());
  ASSERT_TRUE(call(job(2)));
  simulation.run_for(5s);
  EXPECT_TRUE(memory.expired());
}

TEST_F(Rpc, ExposedMemoryIsLetGoWhenTheServerHadDroppedAnIdleChannel) {
  ASSERT_TRUE(call(job(0)));
  simulation.run_for(1h);
  open_channel();  // Idle channels go when another peer comes.
  const auto memory = start_exposing_call(1);
  await_results(1);
  EXPECT_TRUE(results[0].failed_with(ECONNRESET));
  simulation.run_for(5s);
  EXPECT_TRUE(memory.expired());
}

TEST_F(Rpc, AServerOfAnotherClusterRefusesAndSaysWhose) {
  server_process->crash();
  start_server("other");
  const auto reply = call(job(1), {.timeout = 300ms});
  ASSERT_FALSE(reply);
  EXPECT_THAT(reply.error().cause, HasSubstr("that address is storage 2 of cluster other"));
  EXPECT_TRUE(runs.empty());
}

TEST_F(Rpc, ANewerProtocolIsRefusedByName) {
  const std::string answer = exchange(hello(protocol_version + 1, protocol_version + 2));
  EXPECT_EQ(frame_in(answer).header.error, EPROTONOSUPPORT);
  EXPECT_THAT(std::string(frame_in(answer).body), HasSubstr("version 1, and its peer 2 to 3"));

  const FrameHeader newer{.version = protocol_version + 1,
                          .method = work.id,
                          .channel = open_channel(),
                          .request_id = 1};
  EXPECT_EQ(exchange(framed(newer, "")), "");
  EXPECT_TRUE(runs.empty());
}

TEST_F(Rpc, ACallerGivesUpAtOnceOnAnIncompatibleServer) {
  stranger_.transport().set_receiver([&](std::string_view message) {
    FrameHeader header = frame_in(message).header;
    header.kind = FrameKind::welcome;
    header.version = protocol_version + 1;
    header.error = EPROTONOSUPPORT;
    send_frame(stranger_.transport(), "client", {header, "", "it speaks version 2"}, no_secret);
  });
  client.set_address(server_id, "stranger");
  const auto reply = call(job(1));
  ASSERT_TRUE(reply.failed_with(EPROTONOSUPPORT));
  EXPECT_THAT(reply.error().cause, HasSubstr("it speaks version 2"));
}

TEST_F(Rpc, ADamagedFrameRunsNothing) {
  const std::string good = framed({.method = work.id, .channel = open_channel(), .request_id = 1},
                                  job(5).SerializeAsString());
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 0x10;
    ASSERT_EQ(exchange(flipped), "") << i;
    ASSERT_EQ(exchange(good.substr(0, i)), "") << i;
  }
  EXPECT_TRUE(runs.empty());
  EXPECT_EQ(frame_in(exchange(good)).header.kind, FrameKind::reply);
  EXPECT_EQ(runs[5], 1);
}

TEST_F(Rpc, AWholeFrameWithBadContentsIsRefused) {
  const uint64_t channel = open_channel();
  const FrameHeader request{.method = work.id, .channel = channel, .request_id = 1};
  EXPECT_EQ(frame_in(exchange(framed(request, "\xff\xff"))).header.error, EBADMSG);
  EXPECT_EQ(frame_in(exchange(framed({.kind = FrameKind::hello}, "\xff"))).header.error, EBADMSG);
  EXPECT_EQ(frame_in(exchange(framed({.channel = channel + 2}, ""))).header.kind,
            FrameKind::no_channel);
  EXPECT_EQ(exchange(framed({.kind = FrameKind{77}}, "")), "");
  EXPECT_EQ(exchange(framed({.slot = slots_per_channel, .channel = channel, .request_id = 2}, "")),
            "");
  EXPECT_TRUE(runs.empty());
}

}  // namespace
}  // namespace weft
