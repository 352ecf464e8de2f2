#include <gmock/gmock.h>

#include "common/rpc/requester.h"
#include "tools/top/keys.h"
#include "tools/top/label.h"
#include "tools/top/rates.h"

namespace weft::top {
namespace {

using enum Figure;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr NodeId storage = node_id(Role::storage, 2);

pb::Figures figures_at(Duration age, uint64_t read_bytes = 0, uint64_t incarnation = 1) {
  pb::Figures figures;
  figures.set_incarnation(incarnation);
  figures.set_age_us(age / 1us);
  figures.set_read_bytes(read_bytes);
  figures.mutable_ended()->Resize(15, 0);
  return figures;
}

Snapshot of_server(std::optional<pb::Figures> figures, bool down = false) {
  return {.services = {{storage, {.down = down, .figures = std::move(figures)}}}};
}

Row server_between(const Snapshot& earlier, const Snapshot& latest) {
  return frame_between(earlier, latest)[View::server].at(0);
}

void add_job(Snapshot& snapshot, uint64_t reactor, Duration at, uint64_t requests,
             uint64_t waited_us) {
  auto& ledger = snapshot.ledgers[reactor_node(storage, reactor)].emplace(Instant() + at);
  pb::JobUseReply::Job& job = *ledger.use.add_jobs();
  job.set_id(raw(slurm_job(7)));
  job.set_requests(requests);
  job.set_read_bytes(requests * 1000);
  job.set_waited_us(waited_us);
  job.set_waiting(3);
}

TEST(TopRates, AreOverTheTimeThatTheProcessGives) {
  pb::Figures earlier = figures_at(10s, 1000);
  pb::Figures latest = figures_at(12s, 5000);
  earlier.set_ended(14, 500);
  latest.set_ended(14, 500);
  latest.set_ended(2, 198);  // Up to 100 us.
  latest.set_ended(8, 2);    // Up to 100 ms.
  latest.set_taken_us(100'000);
  for (const uint64_t used : {0, 900'000}) earlier.add_reactor_cpu_us(used);
  for (const uint64_t used : {500'000, 1'000'000}) latest.add_reactor_cpu_us(used);
  const Row row = server_between(of_server(earlier), of_server(latest));
  EXPECT_EQ(row[read_rate], 2000);
  EXPECT_EQ(row[operation_rate], 100);
  EXPECT_EQ(row[mean_ms], 0.5);
  EXPECT_DOUBLE_EQ(row[p99_ms].value(), 0.1);
  EXPECT_EQ(row[cpu_share], 0.25);

  latest.set_ended(8, 3);
  EXPECT_DOUBLE_EQ(server_between(of_server(earlier), of_server(latest))[p99_ms].value(), 100);
}

TEST(TopRates, ARestartedProcessCountsFromItsStart) {
  const Snapshot earlier = of_server(figures_at(10s, 1000));
  EXPECT_EQ(server_between(earlier, of_server(figures_at(2s, 600, 2)))[read_rate], 300);
  EXPECT_EQ(server_between(earlier, of_server(figures_at(20s, 6000, 2)))[read_rate], 300);
}

TEST(TopRates, CountsThatFallOrAreMissingGiveNothingNegative) {
  pb::Figures earlier = figures_at(10s, 1000);
  earlier.set_ended(3, 9);
  pb::Figures latest = figures_at(11s, 10);
  latest.clear_ended();
  const Row row = server_between(of_server(earlier), of_server(latest));
  EXPECT_EQ(row[read_rate], 0);
  EXPECT_EQ(row[operation_rate], 0);
  EXPECT_FALSE(row[mean_ms]);
  EXPECT_FALSE(server_between(of_server(earlier), of_server(figures_at(9s, 2000)))[read_rate]);
}

TEST(TopRates, WhatASilentServerDidShowsWhenItAnswers) {
  const Snapshot first = of_server(figures_at(10s, 1000));
  const Snapshot silence = of_server(std::nullopt);
  EXPECT_THAT(frame_between(first, silence).unanswered, ElementsAre("storage 2"));
  EXPECT_EQ(server_between(first, silence).state, State::silent);
  EXPECT_FALSE(server_between(first, silence)[read_rate]);
  EXPECT_EQ(server_between(first, of_server(std::nullopt, true)).state, State::down);

  const Row back =
      server_between(carried_over(first, silence), of_server(figures_at(14s, 3000), true));
  EXPECT_EQ(back.state, State::up);
  EXPECT_EQ(back[read_rate], 500);
  EXPECT_FALSE(server_between(silence, first)[read_rate]) << "its whole life is no interval";
}

TEST(TopRates, AJobAddsUpOverReactorsOfWhichOneHasRestarted) {
  Snapshot earlier = of_server(figures_at(1s));
  add_job(earlier, 0, 1s, 100, 50'000);
  add_job(earlier, 1, 1s, 900, 70'000);
  Snapshot latest = of_server(figures_at(3s));
  add_job(latest, 0, 3s, 160, 210'000);
  add_job(latest, 1, 3s, 20, 0);
  const Frame frame = frame_between(earlier, latest);
  const Row& job = frame[View::job].at(0);
  EXPECT_EQ(job.name, "slurm:7");
  EXPECT_EQ(job[operation_rate], 40);
  EXPECT_EQ(job[read_rate], 40'000);
  EXPECT_EQ(job[wait_ms], 2);
  EXPECT_EQ(job[queued], 6);
  EXPECT_EQ(frame[View::server].at(0)[wait_ms], 2);
}

TEST(TopRates, HitsAreSharesOfTheInterval) {
  pb::Figures earlier = figures_at(1s);
  earlier.set_cache_misses(1000);
  pb::Figures latest = figures_at(2s);
  latest.set_cache_hits(30);
  latest.set_cache_misses(1010);
  latest.set_lookups(10);
  latest.set_lookup_calls(5);
  const auto of_client = [](const pb::Figures& figures) {
    return Snapshot{.clients = {{SessionId{1}, {.answered = true, .figures = figures}}}};
  };
  const Row row = frame_between(of_client(earlier), of_client(latest))[View::client].at(0);
  EXPECT_EQ(row[cache_hit_share], 0.75);
  EXPECT_EQ(row[name_hit_share], 0.5);
}

TEST(TopRates, AShardIsStartingUntilItsPrimaryServesIt) {
  const NodeId meta = node_id(Role::meta, 3);
  Snapshot snapshot{.services = {{meta, {.figures = figures_at(1s)}}},
                    .primaries = {{ShardId{1}, meta}}};
  EXPECT_EQ(frame_between({}, snapshot)[View::shard].at(0).state, State::starting);
  snapshot.services[meta].figures->set_leading(true);
  EXPECT_EQ(frame_between({}, snapshot)[View::shard].at(0).state, State::up);
}

TEST(TopLabel, IsOnlyTextAndTakesExactlyItsCells) {
  EXPECT_EQ(Label("a\033[2J\xff").fitted(13), R"(a\x1b[2J\xff )");
  EXPECT_EQ(Label("a\u202eb").fitted(3), "a?b");
  EXPECT_EQ(Label("gpu17:/mnt/second").fitted(11), "gpu17~econd");
  EXPECT_EQ(Label("\u4e00\u4e8c\u4e09\u56db").width(), 8);
  EXPECT_EQ(Label("\u4e00\u4e8c\u4e09\u56db").fitted(6), "\u4e00~\u56db ");
}

// Each has as many operations as its number, but the first is silent.
Frame with_clients(int count) {
  Frame frame;
  for (int i = 0; i < count; ++i) {
    Row& row = frame[View::client].emplace_back(fmt::format("gpu{:04}:/mnt/a/long/mount/point", i));
    if (i == 0) {
      row.state = State::silent;
    } else {
      row.figures.fill(1023.9 * i * i);
      row[operation_rate] = i;
      row[cache_hit_share] = row[name_hit_share] = row[cpu_share] = 1;
    }
  }
  frame[View::server].emplace_back("storage 0");
  return frame;
}

TEST(TopPage, FitsEveryWindow) {
  const Frame frame = with_clients(40);
  for (const std::optional<View> view : {std::optional<View>(), std::optional(View::client)}) {
    for (size_t columns = 1; columns < 130; ++columns) {
      for (const size_t rows : {1, 2, 4, 5, 8, 24, 60}) {
        const std::vector<Line> lines = fitted_page(frame, {.view = view}, {columns, rows});
        ASSERT_EQ(lines.size(), rows);
        for (const Line& line : lines) ASSERT_LE(line.text.size(), columns) << line.text;
      }
    }
  }
}

TEST(TopPage, AThousandClientsLeaveRoomForTheOtherViews) {
  const std::vector<Line> lines = fitted_page(with_clients(1000), {}, {});
  EXPECT_EQ(lines[1].text, "No answer from 1 of 1000 clients");
  EXPECT_THAT(lines[3].text, StartsWith("CLIENT 1-16/1000"));
  EXPECT_THAT(lines[3].text, HasSubstr("*OPS"));
  EXPECT_THAT(lines[4].text, StartsWith("gpu0999"));
  EXPECT_THAT(lines[21].text, StartsWith("storage 0"));
}

TEST(TopKeys, SwitchSortScrollAndQuit) {
  const Frame frame = with_clients(50);
  const auto first_row = [&frame](std::string_view keys) {
    return fitted_page(frame, after_keys(keys, {}, frame, {}).value(), {})[3].text.substr(0, 7);
  };
  EXPECT_EQ(first_row("c"), "gpu0049");
  EXPECT_EQ(first_row("\t\tr"), "gpu0001");
  EXPECT_EQ(first_row("c<<\033[D"), "gpu0000");
  EXPECT_EQ(first_row("c\033[B\033OB\033[6~"), "gpu0027");
  EXPECT_EQ(first_row("c\033[6~\033[6~\033[6~\033[A"), "gpu0020");
  EXPECT_EQ(first_row("c\033[1;5q\033["), "gpu0049") << "an unknown sequence is not its letters";
  EXPECT_EQ(first_row("s"), "storage");
  EXPECT_FALSE(after_keys("cq", {}, frame, {}));
}

}  // namespace
}  // namespace weft::top
