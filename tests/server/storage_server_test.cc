#include "server/storage_server.h"

#include <cstring>
#include <ranges>

#include "common/fabric/buffer_pool.h"
#include "common/proto/cluster_methods.h"
#include "common/proto/storage_methods.h"
#include "meta/coordinator/coordinator.h"
#include "tests/server/target_fixture.h"

namespace weft {
namespace {

using testing::HasSubstr;

constexpr NodeId server_node = node_id(Role::storage, 0);
constexpr SessionId session{9};

// A coordinator, a storage server with targets 0 and 1, and clients.
class StorageServerTest : public testing::Test {
 protected:
  struct Client {
    Process& process;
    ClusterView& cluster;
    BufferPool& buffers;
  };

  StorageServerTest() {
    log::set_level(log::Level::off);
    Process& process = simulation_.start("coordinator");
    auto& endpoint =
        process.make<Endpoint>(process.transport(), process.node("c", coordinator_node), 60s);
    process.keep(
        simulation_.run(process, Coordinator::start(&endpoint, &map_store_, {}, {})).value());
    start_server();
    simulation_.run_for(1s);
    client_ = &start_client();
  }

  static ClusterView& join(Process& process, NodeId id) {
    auto& endpoint = process.make<Endpoint>(process.transport(), process.node("c", id), 60s);
    return process.make<ClusterView>(endpoint, std::vector<Address>{"coordinator"});
  }

  void start_server() {
    process_ = &simulation_.start("storage");
    std::vector<StorageServer::Target> targets;
    targets.reserve(disks_.size());
    for (uint32_t id = 0; id < disks_.size(); ++id) {
      targets.push_back({.id = TargetId{id},
                         .dir = fmt::format("/drive{}", id),
                         .pools = {"flash"},
                         .disk = &disks_[id],
                         .index = &indexes_[id]});
    }
    ClusterView& cluster = join(*process_, server_node);
    server_endpoint_ = &cluster.endpoint();
    auto starting = StorageServer::start(&cluster, targets, settings_, {});
    server_ = &process_->keep(simulation_.run(*process_, std::move(starting)).value());
    simulation_.run_for(20ms);  // Until the map has it.
  }

  Client& start_client() {
    const uint64_t number = clients_.size();
    Process& process = simulation_.start(fmt::format("client{}", number));
    ClusterView& cluster = join(process, node_id(Role::client, number));
    EXPECT_TRUE(simulation_.run(process, cluster.refresh()));
    return clients_.emplace_back(Client{
        process, cluster, process.make<BufferPool>(process.transport(), Access::remote, 8 * mib)});
  }

  void cut_power() {
    process_->crash();
    for (FakeDisk& disk : disks_) disk.drop_unsynced();
    start_server();
  }

  template <class Request, class Reply>
  static Task<Result<Reply>> calling(Client* client, Method<Request, Reply> method,
                                     Request request) {
    co_return co_await client->cluster.endpoint().call(method, server_node, request,
                                                       {.session = session});
  }

  template <class Request, class Reply>
  Result<Reply> call(Method<Request, Reply> method, Request request) {
    return simulation_.run(client_->process, calling(client_, method, std::move(request)));
  }

  // The errno for a good request after one change.
  template <class Request, class Reply, class Change>
  int refusal(Method<Request, Reply> method, Request request, Change change) {
    change(request);
    const auto reply = call(method, std::move(request));
    return reply ? 0 : reply.error().code;
  }

  template <class Request>
  Request about(uint32_t target) {
    Request request;
    *request.mutable_data() = data_on(target);
    return request;
  }

  template <class Request>
  Request about(uint32_t target, uint64_t offset, uint32_t length) {
    auto request = about<Request>(target);
    request.set_offset(offset);
    request.set_length(length);
    return request;
  }

  pb::DataRef data_on(uint32_t target) {
    const ClusterMap& map = client_->cluster.map();
    pb::DataRef data;
    data.set_group(raw(map.targets().at(TargetId{target}).groups.at("").front()));
    data.set_map_version(map.version());
    data.set_data_id(42);
    return data;
  }

  pb::WriteRequest write_of(uint32_t target, uint64_t offset, const std::string& bytes) {
    auto request = about<pb::WriteRequest>(target, offset, bytes.size());
    for (const uint64_t sum : checksums_of(offset, bytes)) request.add_checksums(sum);
    request.set_payload(bytes);
    return request;
  }

  template <class Request>
  static Request through(const BufferRef& buffer, Request request) {
    if constexpr (std::is_same_v<Request, pb::WriteRequest>) {
      std::memcpy(buffer->data(), request.payload().data(), request.payload().size());
    }
    request.mutable_buffer()->set_address(buffer->remote().address);
    request.mutable_buffer()->set_key(buffer->remote().key);
    return request;
  }

  static BufferRef buffer_of(Client& client) {
    return client.process.enter([&] { return client.buffers.try_acquire(); });
  }

  std::string first_bytes(uint32_t target, size_t length) {
    const auto reply =
        call(method::read_small, about<pb::ReadRequest>(target, 0, round_up(length, block_size)));
    return reply ? reply->payload().substr(0, length) : reply.error().message();
  }

  Result<pb::Empty> sync(const pb::WriteMark& mark) {
    pb::SyncGroupRequest request;
    request.set_group(mark.group());
    *request.add_marks() = mark;
    return call(method::sync_group, request);
  }

  // On a throttled target, with more writes queued than there are buffers or slots.
  uint64_t writes_ended_during_a_read() {
    const BufferRef writing = buffer_of(*client_);
    const BufferRef reading = buffer_of(*client_);
    const auto write = through(writing, write_of(0, 0, std::string(256 * kib, 'w')));
    const auto read = through(reading, about<pb::ReadRequest>(0, mib, 64 * kib));
    const auto ended = [this] {
      const auto& meter = server_endpoint_->inbound().meters().all().at(method::write.id);
      return meter.begun - meter.running;
    };
    TaskGroup writes;
    client_->process.enter([&] {
      for (int i = 0; i < 160; ++i) writes.start(status_of(calling(client_, method::write, write)));
    });
    const uint64_t first = ended();
    EXPECT_TRUE(simulation_.run_until([&] { return ended() >= first + 5; }));
    const uint64_t before = ended();
    EXPECT_TRUE(call(method::read, read));
    const uint64_t during = ended() - before;
    EXPECT_TRUE(simulation_.run(client_->process, writes.join()));
    return during;
  }

  Settings settings_;
  MemoryStore map_store_;
  std::array<FakeDisk, 2> disks_;
  std::array<MemoryStore, 2> indexes_;
  Simulation simulation_{1};
  Process* process_ = nullptr;
  StorageServer* server_ = nullptr;
  Endpoint* server_endpoint_ = nullptr;
  std::deque<Client> clients_;
  Client* client_ = nullptr;
};

TEST_F(StorageServerTest, BytesTravelByTransferOrInMessagesToTheTargetOfTheirGroup) {
  const BufferRef buffer = buffer_of(*client_);
  const std::string bytes = random_bytes(chunk_size - 100, 1);
  const auto written = call(method::write, through(buffer, write_of(1, 100, bytes))).value();
  EXPECT_EQ(written.marks(0).target(), 1);
  EXPECT_EQ(written.added_bytes(), chunk_size);
  ASSERT_TRUE(call(method::write, write_of(1, 97, "abc")));

  const auto read = call(method::read, through(buffer, about<pb::ReadRequest>(1, 0, mib))).value();
  const std::string expected = std::string(97, 0) + "abc" + bytes;
  EXPECT_TRUE(std::string_view(buffer->data(), mib) == expected);
  EXPECT_THAT(read.checksums(), testing::ElementsAreArray(checksums_of(0, expected)));
  EXPECT_EQ(first_bytes(1, 200), expected.substr(0, 200));
  EXPECT_EQ(first_bytes(0, 200), std::string(200, 0));

  const auto report = call(method::report, pb::Empty()).value();
  ASSERT_EQ(report.targets_size(), 2);
  EXPECT_EQ(report.targets(0).used_bytes(), 0);
  EXPECT_EQ(report.targets(1).used_bytes(), chunk_size);
  EXPECT_EQ(report.targets(1).dir(), "/drive1");
  EXPECT_EQ(report.targets(0).free_bytes(), (64 * gib) - Settings().storage_reserve);
}

TEST_F(StorageServerTest, OneWriteCarriesSeveralRangesThatDoNotOverlap) {
  std::string expected(16 * kib, '\0');
  pb::WriteRequest request = write_of(0, 90, "first");
  expected.replace(90, 5, "first");
  for (const uint64_t offset : {100, 4000, 4900, 8190}) {
    const std::string bytes = random_bytes(900, request.more_size());
    auto& range = *request.add_more();
    range.set_offset(offset);
    range.set_length(bytes.size());
    request.mutable_payload()->append(bytes);
    for (const uint64_t sum : checksums_of(offset, bytes)) request.add_checksums(sum);
    expected.replace(offset, bytes.size(), bytes);
  }
  EXPECT_EQ(call(method::write, request).value().added_bytes(), 12 * kib);
  EXPECT_TRUE(first_bytes(0, expected.size()) == expected);

  for (const uint64_t offset : {chunk_size + 8190, uint64_t{4000}}) {
    request.mutable_more(3)->set_offset(offset);
    EXPECT_TRUE(call(method::write, request).failed_with(EINVAL));
  }
}

TEST_F(StorageServerTest, RangesComePackedAndOnlyFromOneChunkInOrder) {
  const auto ranges = [this](std::initializer_list<std::array<uint64_t, 4>> runs) {
    auto request = about<pb::ReadRangesRequest>(0);
    for (const auto& [offset, length, count, stride] : runs) {
      auto& run = *request.add_runs();
      run.set_offset(offset);
      run.set_length(length);
      run.set_count(count);
      run.set_stride(stride);
    }
    return request;
  };
  ASSERT_TRUE(call(method::write, write_of(0, mib + 4090, "0123456789")));
  const auto good = ranges({{mib + 4091, 2, 3, 3}, {(2 * mib) - 1, 1, 1, 1}});
  const auto reply = call(method::read_ranges_small, good).value();
  EXPECT_EQ(reply.payload(), std::string("124578") + '\0');
  EXPECT_THAT(reply.checksums(), testing::ElementsAreArray(checksums_of(0, reply.payload())));

  EXPECT_TRUE(call(method::read_ranges, good).failed_with(EINVAL));
  EXPECT_TRUE(
      call(method::read_ranges_small, through(buffer_of(*client_), good)).failed_with(EINVAL));
  EXPECT_TRUE(call(method::read_ranges_small, ranges({{UINT64_MAX, 2, 1, 2}})).failed_with(EFBIG));
  for (const auto& bad :
       {ranges({}), ranges({{0, 0, 1, 1}}), ranges({{0, 1, 0, 1}}), ranges({{0, 2, 2, 1}}),
        ranges({{5, 1, 1, 1}, {5, 1, 1, 1}}), ranges({{mib - 1, 2, 1, 2}}),
        ranges({{0, 1, 2, mib}}), ranges({{0, 1, 1, 1}, {mib, 1, 1, 1}}),
        ranges({{1ULL << 59, 1, UINT32_MAX, UINT32_MAX}}),
        ranges({{0, max_payload_size + 1, 1, mib}})}) {
    EXPECT_TRUE(call(method::read_ranges_small, bad).failed_with(EINVAL));
  }
}

TEST_F(StorageServerTest, PunchMapCutAndDeleteAgreeOnWhatIsAllocated) {
  for (const uint32_t target : {0, 1}) {
    ASSERT_TRUE(call(method::write, write_of(target, 0, std::string(16 * kib, 'a'))));
  }
  const auto punched = call(method::punch, about<pb::PunchRequest>(0, 4000, 5000)).value();
  EXPECT_EQ(punched.added_bytes(), -4096);
  const auto mapped = call(method::map_data, about<pb::MapDataRequest>(0)).value();
  ASSERT_EQ(mapped.ranges_size(), 2);
  EXPECT_EQ(mapped.ranges(1).start(), 8 * kib);
  EXPECT_EQ(mapped.ranges(1).end(), 16 * kib);

  auto cut = about<pb::CutRequest>(0);
  cut.mutable_data()->set_truncate_generation(1);
  cut.set_size(9 * kib);
  EXPECT_EQ(call(method::cut, cut).value().allocated_bytes(), 8 * kib);

  pb::DeleteRequest removal;
  for (const uint32_t target : {0, 1}) *removal.add_data() = data_on(target);
  ASSERT_TRUE(call(method::delete_data, removal));
  EXPECT_THAT(first_bytes(0, 1), HasSubstr("deleted"));
  EXPECT_THAT(first_bytes(1, 1), HasSubstr("deleted"));
}

TEST_F(StorageServerTest, SyncFailsOnlyForWritesThatAPowerCutTookAndStopLeavesNone) {
  const auto lost = call(method::write, write_of(0, 0, "lost")).value();
  cut_power();
  EXPECT_TRUE(sync(lost.marks(0)).failed_with(EIO));

  const auto kept = call(method::write, write_of(1, 0, "kept")).value();
  ASSERT_TRUE(simulation_.run(*process_, server_->stop()));
  cut_power();
  EXPECT_TRUE(sync(kept.marks(0)));
  EXPECT_EQ(first_bytes(1, 4), "kept");
}

TEST_F(StorageServerTest, AWriteResentToARestartedServerCoversNothingNewer) {
  simulation_.network().set_filter([this](const Address&, const Address& to, std::string_view) {
    return to != "client0" || !disks_[0].find("older");
  });
  std::vector<Task<Result<pb::WriteReply>>> writes;
  writes.push_back(calling(client_, method::write, write_of(0, 0, "older")));
  TaskGroup resent;
  client_->process.enter([&] { resent.start(status_of(gather(std::move(writes)))); });
  simulation_.run_for(50ms);
  process_->crash();
  start_server();

  Client& other = start_client();
  ASSERT_TRUE(
      simulation_.run(other.process, calling(&other, method::write, write_of(0, 0, "newer"))));
  simulation_.network().set_filter(nullptr);
  ASSERT_TRUE(simulation_.run(client_->process, resent.join()));
  EXPECT_EQ(call(method::report, pb::Empty()).value().requests().at("write"), 2);
  EXPECT_EQ(first_bytes(0, 5), "newer");
}

TEST_F(StorageServerTest, AWriteWithAKnownSerialIsAResendWhateverItsIdOrEndpoint) {
  pb::WriteRequest older = write_of(0, 0, "older");
  older.set_serial(1);
  ASSERT_TRUE(call(method::write, older));
  ASSERT_TRUE(call(method::write, write_of(0, 0, "newer")));
  client_ = &start_client();
  ASSERT_TRUE(call(method::write, older));
  EXPECT_EQ(first_bytes(0, 5), "newer");
  older.set_serial(2);
  ASSERT_TRUE(call(method::write, older));
  EXPECT_EQ(first_bytes(0, 5), "older");
}

TEST_F(StorageServerTest, AFenceCoversEveryTarget) {
  pb::FenceRequest fence;
  fence.set_session(raw(session));
  EXPECT_TRUE(call(method::fence, fence).failed_with(EREMCHG));
  fence.set_map_version(client_->cluster.map().version());
  ASSERT_TRUE(call(method::fence, fence));
  cut_power();
  EXPECT_TRUE(call(method::write, write_of(0, 0, "no")).failed_with(EKEYEXPIRED));
  EXPECT_TRUE(call(method::punch, about<pb::PunchRequest>(1, 0, 1)).failed_with(EKEYEXPIRED));
}

TEST_F(StorageServerTest, FrozenClientsLeaveBuffersForOthers) {
  TaskGroup stuck;
  for (int i = 0; i < 3; ++i) {
    Client& frozen = start_client();
    const auto request = through(buffer_of(frozen), write_of(0, 0, "frozen"));
    ASSERT_TRUE(simulation_.run(frozen.process, calling(&frozen, method::write, request)));
    frozen.process.enter([&] {
      for (int j = 0; j < 100; ++j)
        stuck.start(status_of(calling(&frozen, method::write, request)));
    });
    frozen.process.pause();
    simulation_.run_for(10ms);
  }
  ASSERT_EQ(call(method::report, pb::Empty()).value().requests().at("write"), 303);

  const auto request = through(buffer_of(*client_), write_of(0, 0, "alive"));
  TaskGroup alive;
  client_->process.enter([&] {
    for (int j = 0; j < 100; ++j) alive.start(status_of(calling(client_, method::write, request)));
  });
  EXPECT_TRUE(simulation_.run(client_->process, alive.join(), 1s));
  for (Client& client : clients_) client.process.crash();
}

TEST_F(StorageServerTest, BuffersThatManyFrozenClientsHoldAreReplaced) {
  TaskGroup stuck;
  for (int i = 0; i < 12; ++i) start_client();
  for (Client& frozen : clients_ | std::views::drop(1)) {
    const auto request = through(buffer_of(frozen), write_of(0, 0, "frozen"));
    ASSERT_TRUE(simulation_.run(frozen.process, calling(&frozen, method::write, request), 10s));
    frozen.process.enter([&] {
      for (int j = 0; j < 100; ++j)
        stuck.start(status_of(calling(&frozen, method::write, request)));
    });
    frozen.process.pause();
    simulation_.run_for(10ms);
  }
  const auto request = through(buffer_of(*client_), write_of(0, 0, "alive"));
  EXPECT_TRUE(simulation_.run(client_->process, calling(client_, method::write, request), 10s));
  for (Client& client : clients_) client.process.crash();
}

TEST_F(StorageServerTest, AReadGoesAheadOfItsClientsQueuedWritesUnlessSharingIsOff) {
  settings_.storage_throttle = 25 * mib;
  cut_power();
  simulation_.run_for(2s);
  ASSERT_TRUE(call(method::write, write_of(0, 0, "connected")));
  EXPECT_LE(writes_ended_during_a_read(), 2);

  pb::SetSharingRequest off;
  off.set_off(true);
  ASSERT_TRUE(simulation_.run(client_->process,
                              client_->cluster.ask_coordinator(method::set_sharing, off)));
  simulation_.run_for(2s);
  EXPECT_GE(writes_ended_during_a_read(), 100);
}

TEST_F(StorageServerTest, NothingIsAcknowledgedOnceItHasBegunToStop) {
  ASSERT_TRUE(call(method::write, write_of(0, 0, "early")));
  TaskGroup running;
  client_->process.enter(
      [&] { running.start(status_of(calling(client_, method::write, write_of(0, 0, "later")))); });
  ASSERT_TRUE(
      simulation_.run_until([&] { return server_endpoint_->calls_served().at("write") == 2; }));
  ASSERT_TRUE(simulation_.run(*process_, server_->stop()));
  EXPECT_TRUE(simulation_.run(client_->process, running.join()).failed_with(ETIMEDOUT));
  EXPECT_TRUE(call(method::write, write_of(0, 0, "last")).failed_with(ETIMEDOUT));
}

TEST_F(StorageServerTest, OnceAdmittedItRestartsWhileTheCoordinatorIsAwayAndServesWhenThatIsBack) {
  const auto written = call(method::write, write_of(0, 0, "bytes")).value();
  ASSERT_TRUE(sync(written.marks(0)));
  simulation_.network().set_filter(
      [](const Address&, const Address& to, std::string_view) { return to != "coordinator"; });
  cut_power();
  EXPECT_TRUE(sync(written.marks(0)).failed_with(EREMCHG));
  simulation_.network().set_filter(nullptr);
  simulation_.run_for(3s);
  EXPECT_TRUE(sync(written.marks(0)));
}

TEST_F(StorageServerTest, AFailedIndexWriteIsReportedUnlessItsDriveIsOnlyFull) {
  indexes_[0].before_write([](const Batch&) -> Status { return fail(EIO, "the index broke"); });
  indexes_[1].before_write([](const Batch&) -> Status { return fail(ENOSPC); });
  EXPECT_TRUE(call(method::write, write_of(0, 0, "bytes")).failed_with(EIO));
  EXPECT_TRUE(call(method::write, write_of(1, 0, "bytes")).failed_with(ENOSPC));
  const auto report = call(method::report, pb::Empty()).value();
  EXPECT_THAT(report.targets(0).fault(), HasSubstr("the index broke"));
  EXPECT_EQ(report.targets(1).fault(), "");
}

TEST_F(StorageServerTest, AFailedSyncStopsOneTargetAndIsReported) {
  const auto written = call(method::write, write_of(0, 0, "bytes")).value();
  disks_[0].before_call([](FakeDisk::Call) { return fail(EIO, "the drive broke"); });
  EXPECT_TRUE(sync(written.marks(0)).failed_with(EIO));
  EXPECT_THAT(call(method::report, pb::Empty()).value().targets(0).fault(), HasSubstr("/drive0"));
  EXPECT_TRUE(sync(call(method::write, write_of(1, 0, "bytes")).value().marks(0)));
}

TEST_F(StorageServerTest, MalformedRequestsAreRefusedAndChangeNothing) {
  const uint64_t writes = indexes_[0].writes();
  const BufferRef buffer = buffer_of(*client_);
  const auto write = [&](auto change) {
    return refusal(method::write, write_of(0, 0, "abcd"), change);
  };
  EXPECT_EQ(write([](auto& r) { r.clear_data(); }), EINVAL);
  EXPECT_EQ(write([](auto& r) { r.set_length(0); }), EINVAL);
  EXPECT_EQ(write([](auto& r) { r.set_length(5); }), EINVAL);
  EXPECT_EQ(write([](auto& r) { r.clear_source(); }), EINVAL);
  EXPECT_EQ(write([](auto& r) { r.add_checksums(1); }), EINVAL);
  EXPECT_EQ(write([&](auto& r) { r = write_of(0, chunk_size - 2, "abcd"); }), EINVAL);
  EXPECT_EQ(write([&](auto& r) { r = write_of(0, 0, std::string(17 * kib, 'a')); }), EINVAL);
  EXPECT_EQ(write([](auto& r) { r.set_offset(max_file_size); }), EFBIG);
  EXPECT_EQ(write([](auto& r) { r.set_offset(UINT64_MAX - 1); }), EFBIG);
  EXPECT_EQ(write([](auto& r) { r.set_payload("abce"); }), EBADMSG);
  EXPECT_EQ(write([](auto& r) { r.mutable_data()->set_group(9999); }), EREMCHG);
  EXPECT_NE(write([](auto& r) { r.mutable_buffer()->set_key(9999); }), 0);

  const auto block = about<pb::ReadRequest>(0, 0, block_size);
  EXPECT_EQ(refusal(method::read_small, block, [](auto& r) { r.set_offset(1); }), EINVAL);
  EXPECT_EQ(refusal(method::read_small, block, [](auto& r) { r.set_length(100); }), EINVAL);
  EXPECT_EQ(refusal(method::read, block, [](auto& r) { r.set_length(32 * kib); }), EINVAL);
  EXPECT_EQ(refusal(method::read, through(buffer, block), [](auto& r) { r.set_length(2 * mib); }),
            EINVAL);
  EXPECT_TRUE(call(method::read_small, through(buffer, block)).failed_with(EINVAL));

  EXPECT_EQ(refusal(method::punch, about<pb::PunchRequest>(0, 8, 1),
                    [](auto& r) { r.set_length(UINT64_MAX); }),
            EFBIG);
  EXPECT_TRUE(call(method::cut, about<pb::CutRequest>(0)).failed_with(EINVAL));
  EXPECT_TRUE(call(method::fence, pb::FenceRequest()).failed_with(EINVAL));
  pb::SyncGroupRequest sync_zero;
  sync_zero.set_group(1);
  EXPECT_EQ(refusal(method::sync_group, sync_zero, [](auto& r) { r.set_group(9999); }), EREMCHG);
  EXPECT_EQ(refusal(method::sync_group, sync_zero, [](auto& r) { r.add_marks()->set_group(2); }),
            EINVAL);
  pb::DeleteRequest too_many;
  for (int i = 0; i <= max_deletes_per_request; ++i) *too_many.add_data() = data_on(0);
  EXPECT_TRUE(call(method::delete_data, too_many).failed_with(EINVAL));

  EXPECT_EQ(indexes_[0].writes(), writes);
  EXPECT_EQ(write([](auto&) {}), 0);
}

}  // namespace
}  // namespace weft
