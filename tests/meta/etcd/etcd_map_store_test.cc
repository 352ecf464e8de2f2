#include "meta/etcd/etcd_map_store.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/wait.h>

#include <csignal>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/runtime/units.h"
#include "tests/common/disk/scratch_dir.h"
#include "tools/host/process.h"
#include "tools/sim/core/timeline.h"

namespace weft {
namespace {

// While the socket is open, the port goes only to whoever asks for it by number.
std::string reserve_url(Descriptor& socket) {
  socket = Descriptor(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  WEFT_ASSERT(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
}

Task<> pause(Duration duration) { co_await sleep_for(duration); }

pb::ClusterMap map_of(uint64_t version, size_t size) {
  pb::ClusterMap map;
  map.set_id(1);
  map.set_version(version);
  std::string& bytes = *map.add_servers()->mutable_address();
  SeededRandom random(version);
  while (bytes.size() < size) bytes += static_cast<char>(random.next());
  return map;
}

pb::ClusterMap map_with_groups(uint32_t count) {
  pb::ClusterMap map = map_of(1, 1);
  for (uint32_t id = 1; id <= count; ++id) {
    pb::ClusterMap::Group& group = *map.add_groups();
    group.set_id(id);
    group.mutable_copies()->add_homes(0);
    group.mutable_copies()->add_members(0);
  }
  return map;
}

// With a real etcd of one member.
class EtcdStore : public ::testing::Test {
 public:
  ~EtcdStore() override {
    loop_->reactor().destroy_tasks();
    std::ignore = etcd_.signal(SIGKILL);
    std::ignore = etcd_.reap();
  }

 protected:
  Process start_etcd() {
    url_ = reserve_url(ports_[0]);
    const std::string peer = reserve_url(ports_[1]);
    const Descriptor quiet(::open("/dev/null", O_WRONLY | O_CLOEXEC));
    return Process::start(
               {.command = {"etcd", "--data-dir=" + dir_.path(), "--listen-client-urls=" + url_,
                            "--advertise-client-urls=" + url_, "--listen-peer-urls=" + peer,
                            "--initial-advertise-peer-urls=" + peer,
                            "--initial-cluster=default=" + peer, "--election-timeout=500",
                            "--unsafe-no-fsync"},
                .output = quiet.get()})
        .value();
  }

  EtcdMapStore& open(std::string_view cluster = "c") {
    return *stores_.emplace_back(EtcdMapStore::open(*loop_, {url_}, {}, cluster, "test").value());
  }

  pb::ClusterMap take_charge(EtcdMapStore& store) {
    return loop_->run(store.take_charge()).value();
  }

  Result<etcd::Reply> call(etcd::Request request) {
    request.slow = true;
    return loop_->run(gateway_->call(std::move(request)));
  }

  etcd::Reply::Entry entry(std::string_view key) {
    return call(etcd::get(key)).value().entry.value_or(etcd::Reply::Entry());
  }

  bool comes_true(const std::function<bool()>& condition) {
    for (int tries = 0; tries < 3000 && !condition(); ++tries) loop_->run(pause(10ms));
    return condition();
  }

  // Takes the charge from its holder, who is not told.
  void revoke_the_lease() { ASSERT_TRUE(call(etcd::revoke(entry("/weft/c/leader").lease))); }

  ScratchDir dir_;
  std::array<Descriptor, 2> ports_;
  std::string url_;
  Process etcd_ = start_etcd();
  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
  std::unique_ptr<etcd::Gateway> gateway_ = etcd::Gateway::open(*loop_, {url_}, {}, 1).value();
  std::vector<std::unique_ptr<EtcdMapStore>> stores_;
};

TEST_F(EtcdStore, TheIdIsStoredBeforeItIsSeenAndResigningFreesTheLead) {
  EtcdMapStore& first = open();
  const uint64_t id = take_charge(first).id();
  EXPECT_TRUE(first.in_charge());
  loop_->run(first.resign());
  EXPECT_FALSE(first.in_charge());
  EXPECT_EQ(entry("/weft/c/leader").revision, 0);
  EXPECT_EQ(take_charge(open()).id(), id);
  EXPECT_NE(take_charge(open("other")).id(), id);
}

TEST_F(EtcdStore, MapsOfAnySizeComeBackAndTheirHistoryIsDropped) {
  EtcdMapStore& store = open();
  take_charge(store);
  uint64_t version = 0;
  for (const size_t size : {9 * mib, size_t{1}, (512 * kib) - 20, 8 * mib, size_t{2}, size_t{3}}) {
    const pb::ClusterMap map = map_of(++version, size);
    ASSERT_TRUE(loop_->run(store.save(map))) << size;
    EXPECT_TRUE(take_charge(store).SerializeAsString() == map.SerializeAsString()) << size;
  }
  EXPECT_EQ(entry("/weft/c/slot/0/1").revision + entry("/weft/c/slot/1/1").revision, 0);
  EXPECT_TRUE(comes_true([this] {
    const auto old = call({.path = "/v3/kv/range", .body = R"({"key":"eA==","revision":"2"})"});
    return !old && old.error().cause.contains("compacted");
  }));
}

TEST_F(EtcdStore, ASmallChangeIsASmallWriteAndWhoeverTakesOverSeesIt) {
  EtcdMapStore* store = &open();
  take_charge(*store);
  const int groups = 2000;
  pb::ClusterMap map = map_with_groups(groups);
  ASSERT_TRUE(loop_->run(store->save(map)));
  size_t whole_maps = 0;
  for (int change = 1; change <= 150; ++change) {
    map.set_version(map.version() + 1);
    map.mutable_groups(change * 37 % groups)->mutable_copies()->set_epoch(change);
    ASSERT_TRUE(loop_->run(store->save(map)));
    const etcd::MapHead head = etcd::MapHead::parse(entry("/weft/c/map").value).value();
    if (head.patches == 0) {
      ++whole_maps;
      EXPECT_EQ(entry(fmt::format("/weft/c/slot/{}/patch/0", 1 - head.slot)).revision, 0);
    } else {
      const std::string key = fmt::format("/weft/c/slot/{}/patch/{}", head.slot, head.patches - 1);
      EXPECT_THAT(entry(key).value.size(), testing::AllOf(testing::Gt(0U), testing::Lt(100U)));
    }
    if (change % 32 > 1) continue;
    loop_->run(store->resign());
    store = &open();
    ASSERT_TRUE(take_charge(*store).SerializeAsString() == map.SerializeAsString()) << change;
  }
  EXPECT_EQ(whole_maps, 2U);
}

TEST_F(EtcdStore, WhoeverWasReplacedCannotSave) {
  EtcdMapStore& first = open();
  EtcdMapStore& second = open();
  take_charge(first);
  loop_->reactor().destroy_tasks();  // Its renewals would tell it.
  revoke_the_lease();
  take_charge(second);
  EXPECT_TRUE(loop_->run(first.save(map_of(1, 1))).failed_with(ESTALE));
  EXPECT_EQ(take_charge(second).version(), 0U);

  // Nor while nobody leads.
  revoke_the_lease();
  EXPECT_TRUE(loop_->run(first.save(map_of(1, 1))).failed_with(ESTALE));
}

TEST_F(EtcdStore, ASaveDoesNothingOnceAnotherHasLanded) {
  EtcdMapStore& store = open();
  take_charge(store);
  const std::string head = entry("/weft/c/map").value;
  ASSERT_TRUE(call(etcd::Transaction("absent", 0).put("/weft/c/map", head).request()));
  EXPECT_TRUE(loop_->run(store.save(map_of(1, mib))).failed_with(ESTALE));
  EXPECT_EQ(entry("/weft/c/slot/0/0").revision, 0);
  EXPECT_EQ(take_charge(store).version(), 0U);
}

TEST_F(EtcdStore, ASaveWithoutAnAnswerEndsTheChargeAndCannotLandAfterTheNext) {
  EtcdMapStore& store = open();
  take_charge(store);
  const int64_t fence = entry("/weft/c/leader").revision;
  ASSERT_TRUE(etcd_.signal(SIGSTOP));
  ::waitpid(etcd_.pid(), nullptr, WUNTRACED);  // Its threads stop one by one.
  EXPECT_TRUE(loop_->run(store.save(map_of(1, 1))).failed_with(ETIMEDOUT));
  ASSERT_TRUE(etcd_.signal(SIGCONT));
  loop_->run(pause(1s));  // A renewal must not bring the charge back.
  EXPECT_FALSE(store.in_charge());
  take_charge(store);
  EXPECT_GT(entry("/weft/c/leader").revision, fence);
}

TEST_F(EtcdStore, TheChargeEndsBeforeTheLeaseDoes) {
  EtcdMapStore& first = open();
  take_charge(first);
  loop_->reactor().destroy_tasks();  // As if it were cut off.
  while (entry("/weft/c/leader").revision != 0) loop_->run(pause(10ms));
  EXPECT_FALSE(first.in_charge());
}

Task<> await_charge(EtcdMapStore* store, std::optional<pb::ClusterMap>* into) {
  *into = (co_await store->take_charge()).value();
}

Task<> start_to_take_charge(EtcdMapStore* store, std::optional<pb::ClusterMap>* into) {
  spawn(await_charge(store, into));
  co_return;
}

TEST_F(EtcdStore, AMapThatCannotBeReadIsReportedAndAwaitedWithoutAWrite) {
  EtcdMapStore& store = open();
  take_charge(store);
  pb::ClusterMap unheld = map_of(1, 1);
  unheld.add_groups();
  ASSERT_TRUE(loop_->run(store.save(unheld)));
  const int64_t fence = entry("/weft/c/leader").revision;
  const auto put = [this](std::string_view key, std::string_view value) {
    ASSERT_TRUE(call(etcd::Transaction("absent", 0).put(key, value).request())->succeeded);
  };
  const auto await_trouble = [&](std::string_view words) {
    EXPECT_TRUE(comes_true([&] { return store.trouble().contains(words); })) << store.trouble();
    EXPECT_FALSE(store.in_charge());
  };

  std::optional<pb::ClusterMap> map;
  loop_->run(start_to_take_charge(&store, &map));
  await_trouble("nobody holds");
  put("/weft/c/map", etcd::MapHead{.size = gib}.text());
  await_trouble("too large");
  const std::string bytes = map_of(2, 1).SerializeAsString();
  put("/weft/c/slot/0/0", bytes);
  put("/weft/c/map", etcd::MapHead{.size = bytes.size(), .patches = 1}.text());
  await_trouble("a patch is missing");
  put("/weft/c/slot/0/patch/0", "\xff");
  await_trouble("a patch is malformed");
  put("/weft/c/map", etcd::MapHead{.size = bytes.size()}.text());
  ASSERT_TRUE(comes_true([&] { return map.has_value(); }));

  EXPECT_EQ(map.value_or(pb::ClusterMap()).version(), 2U);
  EXPECT_EQ(store.trouble(), "");
  EXPECT_EQ(entry("/weft/c/leader").revision, fence);
}

TEST(EtcdReply, ARefusalIsKnownInTheFormOfEachVersion) {
  for (const char* body : {R"({"error":"no leader","message":"no leader","code":14})",
                           R"({"error":{"grpc_code":14,"http_code":503,"message":"no leader"}})",
                           R"({"code":14, "message":"no leader"})",
                           R"({"error":{"code":14, "message":"no leader"}})"}) {
    const auto reply = etcd::parse_reply(503, body);
    ASSERT_TRUE(reply.failed_with(EREMOTEIO)) << body;
    EXPECT_EQ(reply.error().cause, "no leader");
  }
  EXPECT_TRUE(etcd::parse_reply(404, R"({"message":"Not Found"})").failed_with(EBADMSG));
}

}  // namespace
}  // namespace weft
