#include <gmock/gmock.h>

#include "common/proto/base.pb.h"
#include "common/rpc/endpoint.h"
#include "tests/fakes/simulation.h"

namespace weft {
namespace {

using testing::HasSubstr;

using Call = Method<pb::Empty, pb::Empty>;
constexpr Call look{{100, "look", Repeat::replay, Lane::normal, Needs::pass}};
constexpr Call use{{101, "use", Repeat::replay, Lane::normal, Needs::client_key}};
constexpr Call administer{{102, "administer", Repeat::replay}};

constexpr NodeId server_id = node_id(Role::storage, 0);
constexpr NodeId client_id = node_id(Role::client, 1);

class Handshake : public testing::Test {
 protected:
  struct Party {
    Process* process = nullptr;
    Endpoint* endpoint = nullptr;
  };

  Party start(const std::string& name, NodeId id, const Key& key) {
    Process& process = simulation_.start(name);
    LocalNode self = process.node("c", id);
    self.key = key;
    self.revoked_keys = {"gone"};
    auto& endpoint = process.make<Endpoint>(process.transport(), self, 5s);
    for (const Call& method : {look, use, administer})
      endpoint.serve(method, this, &Handshake::run);
    endpoint.open();
    endpoint.set_address(server_id, "server");
    return {&process, &endpoint};
  }

  Task<Result<pb::Empty>> run(Caller /*caller*/, pb::Empty request) {
    ++runs_;
    co_return request;
  }

  Result<pb::Empty> call(Party from, const Call& method, NodeId to = server_id) {
    return simulation_.run(*from.process, from.endpoint->call(method, to, {}));
  }

  std::string refusal_of(const Key& key, NodeId id = client_id) {
    const Party party = start("refused", id, key);
    const auto reply = call(party, look);
    party.process->crash();
    EXPECT_TRUE(reply.failed_with(EKEYREJECTED));
    return reply ? "" : reply.error().cause;
  }

  // Keeps all that is sent to that address from now on.
  void record(const Address& address) {
    simulation_.network().set_filter([=, this](const Address&, const Address& to, auto bytes) {
      if (to == address) recorded_.emplace_back(bytes);
      return true;
    });
  }

  void send(const Address& to, const std::vector<std::string>& messages) {
    simulation_.network().set_filter({});
    for (const std::string_view message : messages) {
      stranger_.enter([&] { stranger_.transport().send(to, std::array{message}); });
      simulation_.run_for(5ms);
    }
  }

  static std::string forged(FrameHeader header, std::string_view body, const Secret& secret) {
    Frame frame{.header = header, .address = "stranger", .body = body};
    seal(frame, secret);
    return std::string(bytes_of(frame.header)).append(frame.address).append(body);
  }

  int runs_ = 0;
  std::vector<std::string> recorded_;
  Simulation simulation_{1};
  Key server_key_{Secret{1}};
  Key client_key_ = server_key_.client_key({.name = "client", .serial = 1});
  Party server_ = start("server", server_id, server_key_);
  Process& stranger_ = simulation_.start("stranger");
};

TEST_F(Handshake, EachKeyCallsWhatItsLevelAllows) {
  uint64_t number = 0;
  for (const Key& key : {client_key_.pass(), client_key_, server_key_}) {
    const uint32_t id = ++number;
    const Party party = start(std::to_string(id), node_id(Role::client, id), key);
    for (const Call& method : {look, use, administer}) {
      const auto reply = call(party, method);
      EXPECT_EQ(reply ? 0 : reply.error().code, key.rights().level >= method.needs ? 0 : EACCES);
    }
  }
  EXPECT_EQ(runs_, 1 + 2 + 3);
}

TEST_F(Handshake, NoKeyAndAnotherClustersKeysAreRefusedAtOnce) {
  const Key other(Secret{2});
  for (const Key& key : {Key(), other, other.client_key(client_key_.rights())}) {
    const Instant start = simulation_.now();
    EXPECT_THAT(refusal_of(key), HasSubstr("the key is not this cluster's"));
    EXPECT_LT(simulation_.now() - start, 100ms);
  }
  EXPECT_EQ(runs_, 0);
}

TEST_F(Handshake, AKeyWhoseLimitsWereEditedIsRefused) {
  const Key limited = server_key_.client_key({.name = "client", .serial = 1, .read_only = true});
  // All that the holder of `limited` can do: claim more, with the secret that it has.
  Key edited = client_key_;
  const_cast<Secret&>(edited.secret()) = limited.secret();
  EXPECT_THAT(refusal_of(edited), HasSubstr("not this cluster's"));
  const_cast<Secret&>(edited.secret()) = client_key_.pass().secret();
  EXPECT_THAT(refusal_of(edited), HasSubstr("not this cluster's"));
}

TEST_F(Handshake, AClientKeyIsNoServerToServersNorToClients) {
  EXPECT_THAT(refusal_of(client_key_, node_id(Role::meta, 3)), HasSubstr("needs the server key"));

  const Party client = start("client", client_id, client_key_);
  const Party impostor = start("impostor", node_id(Role::storage, 1), client_key_);
  client.endpoint->set_address(node_id(Role::storage, 1), "impostor");
  impostor.endpoint->set_address(client_id, "client");
  EXPECT_FALSE(call(client, look, node_id(Role::storage, 1)));
  EXPECT_FALSE(call(impostor, look, client_id));
  EXPECT_EQ(runs_, 0);

  ASSERT_TRUE(call(client, look));
  EXPECT_TRUE(call(server_, administer, client_id));
}

TEST_F(Handshake, AnotherKeyCannotTakeOverAClientsId) {
  const Party client = start("client", client_id, client_key_);
  ASSERT_TRUE(call(client, use));
  EXPECT_THAT(refusal_of(client_key_.pass()), HasSubstr("a peer with another key"));
  EXPECT_THAT(refusal_of(server_key_.client_key({.name = "other", .serial = 2})),
              HasSubstr("a peer with another key"));
}

TEST_F(Handshake, ARevokedKeyIsRefusedAndOneThatExpiresStopsOnItsOpenChannel) {
  EXPECT_THAT(refusal_of(server_key_.client_key({.name = "gone"})), HasSubstr("is revoked"));

  WallTime time;
  stranger_.enter([&] { time = wall_time(); });
  const Key brief = server_key_.client_key({.name = "brief", .expires = time + 1min});
  const Party client = start("client", client_id, brief);
  EXPECT_TRUE(call(client, use));
  simulation_.run_for(1min);
  EXPECT_TRUE(call(client, use).failed_with(EKEYREJECTED));
  EXPECT_THAT(refusal_of(brief.pass(), node_id(Role::client, 2)), HasSubstr("has expired"));
}

TEST_F(Handshake, AReplayedConversationRunsNothingOnThisServerNorOnItsSuccessor) {
  record("server");
  const Party client = start("client", client_id, client_key_);
  ASSERT_TRUE(call(client, use));
  ASSERT_EQ(recorded_.size(), 3);
  send("server", recorded_);
  client.process->crash();
  server_.process->crash();
  server_ = start("server", server_id, server_key_);
  for (int round = 0; round < 2; ++round) send("server", recorded_);
  EXPECT_EQ(runs_, 1);
}

TEST_F(Handshake, AReplayedHelloOfAnEarlierLifeEndsNoChannel) {
  record("server");
  const Party earlier = start("client", client_id, client_key_);
  ASSERT_TRUE(call(earlier, use));
  earlier.process->crash();
  simulation_.network().set_filter({});
  const Party client = start("client", client_id, client_key_);
  ASSERT_TRUE(call(client, use));

  send("server", std::exchange(recorded_, {}));
  record("server");
  EXPECT_TRUE(call(client, use));
  EXPECT_EQ(recorded_.size(), 1) << "it needed a new handshake";
  EXPECT_EQ(runs_, 3);
}

TEST_F(Handshake, AFrameThatWasAlteredOnTheWayIsDropped) {
  const Party client = start("client", client_id, client_key_);
  record("server");
  ASSERT_TRUE(call(client, use));
  std::string_view last = recorded_.back();
  FrameHeader header = take_frame(last)->header;
  ++header.request_id;
  // Another node with the same client key does no better than one without.
  for (const Secret& secret : {no_secret, client_key_.secret()}) {
    send("server", {forged(header, "", channel_secret(secret, client_id, header.channel))});
  }
  EXPECT_EQ(runs_, 1);
  EXPECT_EQ(server_.endpoint->inbound().refused(), 2);

  // Nor is a forged reply taken.
  server_.process->pause();
  std::optional<Result<pb::Empty>> reply;
  client.process->spawn([](auto task, auto* into) -> Task<> {
    *into = co_await task;
  }(client.endpoint->call(use, server_id, {}), &reply));
  header.kind = FrameKind::reply;
  header.sender = raw(server_id);
  send("client", {forged(header, "", no_secret)});
  EXPECT_FALSE(reply.has_value());
  server_.process->resume();
  simulation_.run_for(1s);
  EXPECT_TRUE(reply.has_value());
}

TEST_F(Handshake, AFloodGetsFewAnswersAndAClientStillFindsARestartedServer) {
  const Party client = start("client", client_id, client_key_);
  ASSERT_TRUE(call(client, use));
  server_.process->crash();
  server_ = start("server", server_id, server_key_);

  record("stranger");
  constexpr int per_step = 100;
  int sent = 0;
  stranger_.spawn([](Transport* transport, int* count) -> Task<> {
    const std::string junk = forged({.sender = 5, .channel = 1}, "", no_secret);
    for (; true; co_await sleep_for(1ms)) {
      for (int i = 0; i < per_step; ++i, ++*count) {
        transport->send("server", std::array{std::string_view(junk)});
      }
    }
  }(&stranger_.transport(), &sent));
  simulation_.run_for(100ms);
  EXPECT_TRUE(call(client, use));
  EXPECT_LT(std::ssize(recorded_), sent / 50);
}

}  // namespace
}  // namespace weft
