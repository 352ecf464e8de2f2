#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "common/fabric/buffer_pool.h"
#include "common/fabric/providers.h"
#include "common/proto/cluster_methods.h"
#include "common/rpc/endpoint.h"
#include "tests/common/fabric/fabric_fixture.h"
#include "tools/sim/core/timeline.h"

namespace {

std::atomic<in_port_t> watched_port;  // In network order.
std::atomic<size_t> attempts_on_watched_port;

}  // namespace

// Stands in for libc's, to count this process's attempts. The kernel counts everyone's together.
extern "C" int connect(int socket, const sockaddr* address, socklen_t size) {
  if (size >= sizeof(sockaddr_in) && address->sa_family == AF_INET &&
      reinterpret_cast<const sockaddr_in*>(address)->sin_port == watched_port) {
    ++attempts_on_watched_port;
  }
  return static_cast<int>(::syscall(SYS_connect, socket, address, size));
}

namespace weft {
namespace {

using testing::HasSubstr;
using Fabric = FabricFixture;

class EchoPeer : Pinned {
 public:
  EchoPeer(FabricOptions options, std::string reply_to) {
    std::array<int, 2> ends{};
    WEFT_ASSERT(::pipe2(ends.data(), O_CLOEXEC) == 0);
    const Descriptor output(ends[0]);
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    std::string program = ECHO_PEER;
    const std::array<char*, 5> arguments{program.data(), options.provider.data(),
                                         options.listen.data(), reply_to.data(), nullptr};
    WEFT_ASSERT(::posix_spawn(&pid_, ECHO_PEER, &actions, nullptr, arguments.data(), environ) == 0);
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    for (char letter = 0; ::read(output.get(), &letter, 1) == 1;) name_ += letter;
  }
  ~EchoPeer() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  void freeze() const {
    ::kill(pid_, SIGSTOP);
    ::waitpid(pid_, nullptr, WUNTRACED);
  }
  void thaw() const { ::kill(pid_, SIGCONT); }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  pid_t pid_ = 0;
  std::string name_;
};

std::string noise(uint64_t seed, size_t size) {
  SeededRandom random(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random.next());
  return bytes;
}

Task<> store(Task<Status> task, std::optional<Status>* into) { *into = co_await task; }

TEST_F(Fabric, MessagesOfOneTurnTravelTogetherAndInOrder) {
  const auto sender = open();
  const auto receiver = open();
  std::string sent;
  for (int i = 0; i < 100; ++i) {
    const std::string number = std::to_string(i);
    sender->transport->send(receiver->address(), std::array<std::string_view, 2>{number, ","});
    sent += number + ",";
  }
  ASSERT_TRUE(eventually([&] { return receiver->received.size() == sent.size(); }));
  EXPECT_EQ(receiver->received, sent);
  EXPECT_EQ(receiver->deliveries, 1);
}

TEST_F(Fabric, ABurstOfFullMessagesOutlastsThePostedReceives) {
  const auto receiver = open();
  const std::array senders{open(), open(), open()};
  for (size_t i = 0; i < 150; ++i) {
    senders.at(i % 3)->send(receiver->address(), std::string(max_message_size, "abc"[i % 3]));
  }
  ASSERT_TRUE(eventually([&] { return receiver->deliveries == 150; }));
  for (const char letter : {'a', 'b', 'c'}) {
    EXPECT_EQ(std::ranges::count(receiver->received, letter), 50 * max_message_size);
  }
}

// The provider reads many small messages ahead at once, and then its socket shows nothing.
TEST_F(Fabric, MessagesThatPiledUpAreDeliveredWithoutAFurtherWakeUp) {
  const auto other_loop = EventLoop::create().value();
  const auto sender = open_fabric(*other_loop, anywhere()).value();
  const Reactor::Scope receiving(loop_->reactor());
  const auto receiver = open();
  const auto send_one = [&] {
    const Reactor::Scope sending(other_loop->reactor());
    sender->send(receiver->address(), std::array<std::string_view, 1>{"x"});
    other_loop->run([]() -> Task<> { co_await sleep_for(1ms); }());
  };
  WaitQueue arrived;
  size_t sent = 0;
  ASSERT_TRUE(eventually([&] {
    send_one();
    ++sent;
    return !receiver->received.empty();
  }));
  for (int i = 0; i < 100; ++i, ++sent) send_one();

  receiver->transport->set_receiver([&](std::string_view messages) {
    receiver->received += messages;
    if (receiver->received.size() == sent) arrived.wake_all();
  });
  EXPECT_TRUE(loop_->run([](WaitQueue* queue) -> Task<bool> {
    co_return co_await queue->wait_until(now() + 30s);
  }(&arrived)));
}

TEST_F(Fabric, PullsAndPushesMoveBytesAtAnyOffset) {
  const auto server = open();
  const auto client = open();
  const std::string original = noise(1, 2 * mib);
  std::string exposed = original;
  std::string local(2 * mib, '\0');
  const auto exposed_region = client->transport->register_memory(exposed, Access::remote).value();
  const auto local_region = server->transport->register_memory(local, Access::local).value();

  const auto middle = std::span(local).subspan(7, mib);
  ASSERT_TRUE(loop_->run(server->transport->pull(
      client->address(), exposed_region->remote(&exposed[13]), middle, *local_region)));
  EXPECT_TRUE(local.substr(7, mib) == original.substr(13, mib));

  ASSERT_TRUE(loop_->run(server->transport->push(client->address(), middle, *local_region,
                                                 exposed_region->remote(&exposed[mib]))));
  std::string when_told;
  client->transport->set_receiver([&](std::string_view /*messages*/) { when_told = exposed; });
  server->send(client->address(), "pushed");
  ASSERT_TRUE(eventually([&] { return !when_told.empty(); }));
  EXPECT_TRUE(when_told == original.substr(0, mib) + original.substr(13, mib));
}

TEST_F(Fabric, MemoryThatIsOnlyLocalCannotBePulledAndMessagesFlowAfterwards) {
  const auto server = open();
  const auto client = open();
  std::string secret(4096, 's');
  std::string local(4096, '\0');
  const auto secret_region = client->transport->register_memory(secret, Access::local).value();
  const auto local_region = server->transport->register_memory(local, Access::local).value();
  const Status pulled = loop_->run(server->transport->pull(
      client->address(), secret_region->remote(secret.data()), local, *local_region));
  ASSERT_TRUE(pulled.failed_with(ECONNRESET));
  EXPECT_THAT(pulled.error().cause, HasSubstr(client->name()));
  EXPECT_FALSE(local.contains('s'));

  EXPECT_TRUE(eventually(
      [&] {
        server->send(client->address(), "again");
        return client->deliveries > 0;
      },
      50ms));
}

TEST_F(Fabric, AnIdleEndpointSleeps) {
  const auto one = open();
  const auto other = open();
  one->send(other->address(), "hello");
  ASSERT_TRUE(eventually([&] { return other->deliveries == 1; }));
  turns_in(100ms);
  EXPECT_LT(turns_in(300ms), 10);
}

TEST_F(Fabric, AKilledPeerCostsFewTurnsFailsTransfersAndIsReachedAfterItsRestart) {
  const auto node = open();
  std::optional<EchoPeer> peer(std::in_place, anywhere(), node->name());
  const std::string name = peer->name();
  const Address address = node->transport->resolve(name).value();
  const auto echoes = [&](std::string_view text) {
    return eventually(
        [&] {
          node->send(address, text);
          return node->received.contains(text);
        },
        50ms);
  };
  ASSERT_TRUE(echoes("first"));

  peer.reset();
  turns_in(100ms);
  std::string local(4096, '\0');
  const auto region = node->transport->register_memory(local, Access::local).value();
  std::optional<Status> pulled;
  spawn(store(node->transport->pull(address, {}, local, *region), &pulled));
  turns_in(500ms);
  EXPECT_LT(turns_in(500ms), 100);
  ASSERT_TRUE(eventually([&] { return pulled.has_value(); }));
  ASSERT_TRUE(pulled->failed_with(ECONNRESET));
  EXPECT_THAT(pulled->error().cause, HasSubstr(name));

  peer.emplace(FabricOptions{.provider = choice_.provider, .listen = name}, node->name());
  ASSERT_EQ(peer->name(), name);
  EXPECT_TRUE(echoes("second"));
}

TEST_F(Fabric, EachOfACrowdOfAbsentPeersCostsFewConnectionsAndALiveOneIsReached) {
  if (choice_.provider.contains("verbs") || choice_.host != "127.0.0.1") {
    GTEST_SKIP() << "it counts TCP connections on loopback, and verbs makes none";
  }
  constexpr size_t crowd = 300;
  // The socket has this port at every address and never listens, so no other program is reached.
  const Descriptor reserved(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in bound{.sin_family = AF_INET};
  socklen_t size = sizeof bound;
  ASSERT_EQ(::bind(reserved.get(), reinterpret_cast<sockaddr*>(&bound), size), 0);
  ASSERT_EQ(::getsockname(reserved.get(), reinterpret_cast<sockaddr*>(&bound), &size), 0);
  const auto node = open();
  const auto live = open();
  watched_port = bound.sin_port;
  attempts_on_watched_port = 0;

  // A message is dropped without a word, but a pull that waits behind it fails at the same time.
  std::string local(4096, '\0');
  const auto region = node->transport->register_memory(local, Access::local).value();
  std::vector<std::optional<Status>> pulls(crowd);
  for (size_t i = 0; i < crowd; ++i) {
    const std::string name =
        fmt::format("127.77.{}.{}:{}", i / 200, 1 + (i % 200), ntohs(bound.sin_port));
    const Address absent = node->transport->resolve(name).value();
    node->send(absent, "anyone there?");
    spawn(store(node->transport->pull(absent, {}, local, *region), &pulls[i]));
  }
  node->send(live->address(), "one of the crowd");
  EXPECT_TRUE(eventually([&] { return live->received == "one of the crowd"; }));
  const auto has_ended = [](const std::optional<Status>& pull) { return pull.has_value(); };
  EXPECT_TRUE(eventually([&] { return std::ranges::all_of(pulls, has_ended); }, 20ms));
  loop_->reactor().destroy_tasks();

  // Five each at most, but the last few are no crowd, and get the 32 tries or more of a lone peer.
  EXPECT_GE(attempts_on_watched_port.load(), crowd);
  EXPECT_LE(attempts_on_watched_port.load(), 10 * crowd);
}

TEST_F(Fabric, AFrozenPeerDoesNotHoldUpTheOthers) {
  const auto node = open();
  const auto healthy = open();
  const EchoPeer peer(anywhere(), node->name());
  const Address frozen = node->transport->resolve(peer.name()).value();
  node->send(frozen, "connect");
  ASSERT_TRUE(eventually([&] { return node->deliveries == 1; }));

  peer.freeze();
  const std::string full(max_message_size, 'f');
  for (int i = 0; i < 1200; ++i) {  // More than there are slots to send from.
    node->send(frozen, full);
    if (i % 100 == 0) turns_in(5ms);
  }
  node->send(healthy->address(), "still here");
  ASSERT_TRUE(eventually([&] { return healthy->received == "still here"; }));

  peer.thaw();
  EXPECT_TRUE(eventually([&] { return node->deliveries > 1; }));
}

TEST_F(Fabric, ClosesWhileTransfersArePostedAndTheirCoroutinesAreGone) {
  const auto client = open();
  auto server = open();
  server->send(client->address(), "connect");
  ASSERT_TRUE(eventually([&] { return client->deliveries == 1; }));
  BufferPool exposed_pool(*client->transport, Access::remote, 8 * mib);
  const BufferRef exposed = exposed_pool.try_acquire();
  std::optional<Status> ended;
  {
    BufferPool pool(*server->transport, Access::local, 8 * mib);
    const BufferRef local = pool.try_acquire();
    const auto start_pull = [&] {
      spawn(store(server->transport->pull(client->address(), exposed->remote(), local->first(mib),
                                          local->region()),
                  &ended));
    };
    start_pull();
    loop_->run([]() -> Task<> { co_return; }());  // Posts it, and does not poll.
    start_pull();
    loop_->reactor().destroy_tasks();
  }
  server.reset();
  EXPECT_FALSE(ended);

  const auto later = open();
  later->send(client->address(), "!");
  EXPECT_TRUE(eventually([&] { return client->received == "connect!"; }));
}

TEST_F(Fabric, AFullAddressTableReusesThePlacesOfIdlePeers) {
  FabricOptions small = anywhere();
  small.max_peers = 2;
  const auto sender = open(small);
  const std::array receivers{open(), open(), open()};
  for (size_t i = 0; i < 9; ++i) {
    const auto& receiver = receivers.at(i % 3);
    sender->send(receiver->address(), std::to_string(i));
    ASSERT_TRUE(eventually([&] { return receiver->deliveries == (i / 3) + 1; }));
  }
  EXPECT_EQ(receivers[0]->received + receivers[1]->received + receivers[2]->received, "036147258");
}

TEST_F(Fabric, MalformedMessagesAndAddressesLeaveAnEndpointServing) {
  const auto server_node = open();
  const auto client_node =
      open({.provider = choice_.provider, .listen = "", .toward = server_node->name()});
  Endpoint server(*server_node->transport, {.cluster = "c", .id = coordinator_node}, 60s);
  Endpoint client(*client_node->transport, {.cluster = "c", .id = node_id(Role::client, 1)}, 60s);
  server.serve(method::get_usage, [](Caller, pb::Empty) -> Task<Result<pb::Usage>> {
    pb::Usage usage;
    usage.set_inodes(42);
    co_return usage;
  });
  server.open();
  client.set_address(coordinator_node, server_node->address());

  testing::internal::CaptureStderr();
  client_node->send(server_node->address(), noise(2, max_message_size));
  send_frame(*client_node->transport, server_node->address(),
             {.header = {.kind = FrameKind::request}, .address = "bad", .body = ""}, no_secret);
  const auto usage = loop_->run(client.call(method::get_usage, coordinator_node, {}));
  turns_in(10ms);
  const std::string log = testing::internal::GetCapturedStderr();
  loop_->reactor().destroy_tasks();

  ASSERT_TRUE(usage) << usage.error().message();
  EXPECT_EQ(usage->inodes(), 42);
  EXPECT_THAT(log, HasSubstr("malformed message"));
  EXPECT_THAT(log, HasSubstr("invalid address"));
}

TEST_F(Fabric, APortInUseIsNamed) {
  const auto first = open();
  const auto second = open_fabric(*loop_, {.provider = choice_.provider, .listen = first->name()});
  ASSERT_TRUE(second.failed_with(EADDRINUSE)) << (second ? "" : second.error().message());
  EXPECT_THAT(second.error().cause, HasSubstr(first->name() + ": the port is in use"));
}

TEST_F(Fabric, BadOptionsAreRefusedByName) {
  const auto refusal = [&](std::string provider, std::string listen) {
    const auto opened = open_fabric(*loop_, {std::move(provider), std::move(listen), ""});
    return opened ? "opened" : opened.error().cause;
  };
  EXPECT_THAT(refusal("smoke", "127.0.0.1:0"), HasSubstr(R"(no provider "smoke")"));
  EXPECT_THAT(refusal("verbs", "127.0.0.1:0"), HasSubstr("no RDMA device"));
  for (const char* provider : {"efa", "cxi"}) {
    EXPECT_THAT(refusal(provider, "127.0.0.1:0"), HasSubstr("addresses are not IP")) << provider;
  }
  // A name with an empty label fails before any name server is asked.
  EXPECT_THAT(refusal("tcp", "no..host:0"), HasSubstr(R"(cannot resolve the host "no..host")"));
  EXPECT_THAT(refusal("tcp", "0.0.0.0:0"), HasSubstr("name one they reach"));
  for (const char* name : {"127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", ":7", "::1:7"}) {
    EXPECT_THAT(refusal("tcp", name), HasSubstr("is not host:port")) << name;
  }
}

TEST_F(Fabric, TheTcpProviderAnswersToItsNameInAnyVersion) {
  const auto before = open({.provider = "net", .listen = "127.0.0.1:0"});
  const auto since = open({.provider = "tcp", .listen = "127.0.0.1:0"});
  EXPECT_EQ(before->transport->provider(), since->transport->provider());
}

TEST_F(Fabric, HostNamesAndIpv6Work) {
  const auto named = open({.provider = "auto", .listen = "localhost:0"});
  EXPECT_THAT(named->name(), testing::StartsWith("127.0.0.1:"));
  EXPECT_EQ(named->transport->resolve("localhost" + named->name().substr(9)), named->address());

  if (!SocketAddress::resolve("[::1]:1")->local_end()) GTEST_SKIP() << "loopback has no IPv6";
  const auto server = open({.provider = "tcp", .listen = "[::1]:0"});
  const auto client = open({.provider = "tcp", .listen = "", .toward = server->name()});
  client->send(client->transport->resolve(server->name()).value(), "six");
  EXPECT_TRUE(eventually([&] { return server->received == "six"; }));
}

TEST_F(Fabric, LoadingTheLibraryHooksNoSignal) {
  const auto node = open();
  EXPECT_EQ(node->transport->provider(), choice_.provider);
  for (const int number : {SIGTERM, SIGINT}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << number;
  }
}

TEST(LockedMemoryDeathTest, ALowLimitIsNamed) {
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  GTEST_SKIP() << "sanitizers make locking memory succeed without trying";
#endif
  const auto check_with_low_limit = [] {
    const rlimit low{.rlim_cur = 64 * kib, .rlim_max = 64 * kib};
    // Root may lock memory whatever the limit.
    if (::setrlimit(RLIMIT_MEMLOCK, &low) != 0 || (::geteuid() == 0 && ::setuid(65534) != 0))
      return;
    const Status checked = check_locked_memory();
    fmt::print(stderr, "{}", checked ? "enough" : checked.error().cause);
    std::_Exit(0);
  };
  EXPECT_EXIT(check_with_low_limit(), testing::ExitedWithCode(0), "limit is 64 KiB.*ulimit -l");
}

}  // namespace
}  // namespace weft
