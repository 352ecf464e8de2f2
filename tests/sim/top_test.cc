// Whom "weft top" hears from, among clients that are slow or silent.
#include <gmock/gmock.h>

#include "common/proto/figures_methods.h"
#include "tests/sim/cluster.h"
#include "tools/top/client_poll.h"

namespace weft::sim {
namespace {

using testing::UnorderedElementsAre;

constexpr Duration patience = 500ms;

Task<Result<pb::Figures>> answer_after(Duration delay, Caller /*caller*/, pb::Empty /*request*/) {
  co_await sleep_for(delay);
  co_return pb::Figures();
}

class TopPoll : public testing::Test {
 protected:
  TopPoll() { must(cluster_.simulation().run(*admin_.first, admin_.second->refresh(5s))); }

  SessionId add_client(Duration delay) {
    client::Client& client = cluster_.mount().client();
    client.cluster.endpoint().serve(method::figures, std::bind_front(answer_after, delay));
    ++sessions_;
    return client.session.id();
  }

  std::vector<SessionId> heard_in_a_frame() {
    return cluster_.simulation().run(*admin_.first, frame());
  }

  Duration waited_{};

 private:
  Task<std::vector<SessionId>> frame() {
    co_await sleep_for(patience);
    const Instant began = now();
    poll_.start_round(patience);
    poll_.ask_through(ShardId{0}, sessions_);
    while (poll_.busy() && now() < began + patience) {
      co_await progress_.wait_until(began + patience);
    }
    waited_ = now() - began;
    std::vector<SessionId> heard;
    for (const auto& [session, client] : poll_.take()) {
      if (client.figures) heard.push_back(session);
    }
    co_return heard;
  }

  Cluster cluster_{1};
  std::pair<Process*, ClusterView*> admin_ = cluster_.connect(Key());
  WaitQueue& progress_ = admin_.first->make<WaitQueue>();
  top::ClientPoll& poll_ = admin_.first->make<top::ClientPoll>(*admin_.second, progress_);
  uint64_t sessions_ = 0;
};

TEST_F(TopPoll, ASlowClientIsInEveryFrame) {
  const SessionId quick = add_client(0ms);
  const SessionId slow = add_client(patience / 2);
  for (int frame = 0; frame < 4; ++frame) {
    EXPECT_THAT(heard_in_a_frame(), UnorderedElementsAre(quick, slow)) << frame;
  }
}

TEST_F(TopPoll, ASilentClientDelaysOnlyOneFrameAndHidesNobody) {
  const SessionId quick = add_client(0ms);
  add_client(1h);
  for (int frame = 0; frame < 4; ++frame) {
    EXPECT_THAT(heard_in_a_frame(), UnorderedElementsAre(quick)) << frame;
    if (frame > 0) EXPECT_LT(waited_, patience / 4) << frame;
  }
}

}  // namespace
}  // namespace weft::sim
