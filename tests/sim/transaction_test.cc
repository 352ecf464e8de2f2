#include <numeric>

#include <gmock/gmock.h>

#include "meta/records.pb.h"
#include "meta/store/keys.h"
#include "tests/sim/cluster.h"

namespace weft::sim {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using enum Kind;

constexpr uint64_t split_entries = 5;

// Directories a, b and c lie on shards 0, 1 and 2; each one's subdirectory, on the next shard.
// `moved` is a file of shard 2 whose name is in b. One more name splits `full`.
struct Tree {
  explicit Tree(Mount& mount) {
    const auto directory = [&](InodeId parent, const char* text, uint32_t shard, int count = 1) {
      return must(mount.perform(
          {.kind = mkdir, .name = {parent, text}, .shard = shard, .partitions = count}));
    };
    const auto file = [&](InodeId parent, std::string text) {
      return must(mount.perform({.kind = create, .name = {parent, std::move(text)}}));
    };
    a = directory(root_inode, "a", 0);
    b = directory(root_inode, "b", 1);
    c = directory(root_inode, "c", 2);
    a_sub = directory(a, "sub", 1);
    b_sub = directory(b, "sub", 2);
    c_sub = directory(c, "sub", 0);
    wide = directory(c, "wide", 1, -1);
    full = directory(root_inode, "full", 1);
    a_file = file(a, "file");
    moved = file(c, "moved");
    must(mount.perform({.kind = rename, .name = {c, "moved"}, .to = {b, "moved"}}));
    directory(full, "sub", 2);
    for (uint64_t i = 1; i < split_entries; ++i) file(full, std::to_string(i));
  }

  InodeId a, b, c, a_sub, b_sub, c_sub, wide, full, a_file, moved;
};

// Operations that start together, each on a client of its own.
struct Scenario {
  const char* name;
  std::vector<Operation> (*operations)(const Tree&);
  bool splits = false;  // Its create is within one shard, so a power cut may undo it.
};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

Operation move(Name from, Name to, Kind kind = rename) {
  return {.kind = kind, .name = std::move(from), .to = std::move(to)};
}

#define OPERATIONS(...) [](const Tree& t) { return std::vector<Operation>{__VA_ARGS__}; }

const Scenario scenarios[] = {
    // NOLINT(modernize-avoid-c-arrays)
    {"Mkdir", OPERATIONS({.kind = mkdir, .name = {t.b, "new"}, .shard = 2})},
    {"MkdirOnAllShards", OPERATIONS({.kind = mkdir, .name = {t.b, "new"}, .partitions = -1})},
    {"Rmdir", OPERATIONS({.kind = rmdir, .name = {t.a, "sub"}})},
    {"RmdirOnAllShards", OPERATIONS({.kind = rmdir, .name = {t.c, "wide"}})},
    {"Link", OPERATIONS({.kind = link, .name = {t.c, "new"}, .inode = t.a_file})},
    {"Unlink", OPERATIONS({.kind = unlink, .name = {t.b, "moved"}})},
    {"RenameFile", OPERATIONS(move({t.b, "moved"}, {t.a, "new"}))},
    {"RenameOverFile", OPERATIONS(move({t.a, "file"}, {t.b, "moved"}))},
    {"RenameDirectory", OPERATIONS(move({t.a, "sub"}, {t.b_sub, "new"}))},
    {"RenameOverDirectory", OPERATIONS(move({t.a, "sub"}, {t.c, "wide"}))},
    {"Exchange", OPERATIONS(move({t.a, "file"}, {t.b, "sub"}, exchange))},
    {"CrossingDirectoryMoves",
     OPERATIONS(move({root_inode, "b"}, {t.c_sub, "b"}), move({root_inode, "c"}, {t.b_sub, "c"}))},
    {"RingOfDirectoryMoves",
     OPERATIONS(move({t.a, "sub"}, {t.b_sub, "in"}), move({t.b, "sub"}, {t.c_sub, "in"}),
                move({t.c, "sub"}, {t.a_sub, "in"}))},
    {"OpposedRenames",
     OPERATIONS(move({t.a, "file"}, {t.b, "moved"}), move({t.b, "moved"}, {t.a, "file"}))},
    {"LinkAgainstUnlink", OPERATIONS({.kind = link, .name = {t.a, "new"}, .inode = t.moved},
                                     {.kind = unlink, .name = {t.b, "moved"}})},
    {"RmdirAgainstMkdirAndRename",
     OPERATIONS({.kind = rmdir, .name = {t.a, "sub"}},
                {.kind = mkdir, .name = {t.a_sub, "new"}, .shard = 2},
                move({t.b, "moved"}, {t.a_sub, "new"}, rename_no_replace))},
    {"Split", OPERATIONS({.kind = create, .name = {t.full, "new"}}), true},
    {"SplitAgainstRename",
     OPERATIONS({.kind = create, .name = {t.full, "new"}}, move({t.b, "moved"}, {t.full, "1"})),
     true},
};

// What befalls the shard that has reached the step.
enum class Fault : uint8_t {
  partition,  // From the other shards, for longer than a leader waits for a commit.
  crash,
  crash_with_clients,
  power_cut,
  power_cut_of_others,
  blackout,
};

constexpr std::array faults{Fault::partition,           Fault::crash,
                            Fault::crash_with_clients,  Fault::power_cut,
                            Fault::power_cut_of_others, Fault::blackout};

using Answers = std::vector<std::optional<int>>;  // Errnos. A client that died has none.

Task<> answer(client::Client* client, Operation operation, std::optional<int>* into) {
  const int code = errno_of(co_await perform(client, std::move(operation)));
  if (Process::current()->alive()) *into = code;
}

// Whether the operations, whole and once each in some order, give these answers and these names.
// One with no answer may be left out.
bool is_serial(const Names& before, const std::vector<Operation>& operations,
               const Answers& answers, const Names& after) {
  std::vector<size_t> order(operations.size());
  // NOLINTNEXTLINE(modernize-use-ranges): libstdc++ 12 has no ranges::iota.
  std::iota(order.begin(), order.end(), 0);
  do {
    for (uint32_t left_out = 0; left_out < 1U << order.size(); ++left_out) {
      Model model(before);
      const bool agrees = std::ranges::all_of(order, [&](size_t i) {
        if (!answers[i] && (left_out >> i & 1) != 0) return true;
        const int code = model.apply(operations[i]);
        return answers[i].value_or(code) == code;
      });
      if (agrees && model.names() == after) return true;
    }
  } while (std::ranges::next_permutation(order).found);
  return false;
}

Names with_fresh_inodes(Names after, const Names& before) {
  for (auto& [name, node] : after) {
    const auto is_same = [&](const auto& old) { return old.second == node; };
    if (std::ranges::none_of(before, is_same)) node.inode = Model::fresh;
  }
  return after;
}

// One run of a scenario, with a fault at one step.
class Trial : Pinned {
 public:
  Trial(const Scenario& scenario, uint64_t seed)
      : scenario_(scenario), cluster_(seed, {.split_entries = split_entries}) {
    for (size_t i = 0; i < operations_.size(); ++i) mounts_.push_back(&cluster_.mount());
    cluster_.settle();
    cluster_.sync_shards();
    before_ = must(bystander_.walk());  // So that it has leases to be recalled.
  }

  // Says whether the scenario has that many steps.
  bool run(Fault fault, int fatal_step) {
    for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
      cluster_.store(shard).on_step = [=, this] {
        if (steps_++ == fatal_step) strike(fault, shard);
      };
    }
    for (size_t i = 0; i < operations_.size(); ++i) {
      mounts_[i]->process().spawn(answer(&mounts_[i]->client(), operations_[i], &answers_[i]));
    }
    finish();
    if (struck_) {
      if (fault == Fault::partition) cluster_.simulation().run_for(5s);
      cluster_.network().heal();
      cluster_.restart();
      finish();
    }
    for (uint32_t shard = 0; shard < Cluster::shard_count; ++shard) {
      cluster_.store(shard).on_step = nullptr;
    }
    check(fault);
    return struck_;
  }

 private:
  void strike(Fault fault, uint32_t shard) {
    struck_ = down_ = true;
    if (fault == Fault::blackout) return cluster_.cut_all_power();
    if (fault == Fault::power_cut) return cluster_.cut_power(shard);
    if (fault == Fault::partition || fault == Fault::power_cut_of_others) {
      for (uint32_t other = 0; other < Cluster::shard_count; ++other) {
        if (other == shard) continue;
        if (fault == Fault::partition) {
          cluster_.network().partition(cluster_.shard(shard).name(), cluster_.shard(other).name());
        } else {
          cluster_.cut_power(other);
        }
      }
      return;
    }
    cluster_.shard(shard).crash();
    if (fault == Fault::crash) return;
    for (const Mount* mount : mounts_) mount->process().crash();
  }

  // Runs until all is answered and has settled, or until the fault has come.
  void finish() {
    down_ = false;
    EXPECT_TRUE(cluster_.simulation().run_until([this] {
      for (size_t i = 0; i < mounts_.size(); ++i) {
        if (!answers_[i] && mounts_[i]->process().alive()) return down_;
      }
      return true;
    }));
    const Instant end = cluster_.simulation().now() + 2min;
    do {
      cluster_.simulation().run_for(500ms);
    } while (!down_ && !cluster_.is_settled() && cluster_.simulation().now() < end);
  }

  void check(Fault fault) {
    const Audit audit = cluster_.audit();
    EXPECT_THAT(audit.problems, IsEmpty());
    const Names after = with_fresh_inodes(audit.names, before_);
    bool serial = is_serial(before_, operations_, answers_, after);
    if (scenario_.splits && struck_ && fault >= Fault::power_cut && answers_[0] == 0) {
      answers_[0].reset();
      serial = is_serial(before_, operations_, answers_, after);
    }
    EXPECT_TRUE(serial) << "answers " << testing::PrintToString(answers_) << "\nbefore "
                        << testing::PrintToString(before_) << "\nafter "
                        << testing::PrintToString(after);
    if (scenario_.splits && !struck_) {
      EXPECT_EQ(audit.partitions.at(tree_.full), Cluster::shard_count);
    }

    // A power cut undoes work without a recall, so leases must first run out or be renewed.
    if (fault >= Fault::power_cut) cluster_.simulation().run_for(cluster_.settings().lease);
    Mount& reader = bystander_.process().alive() ? bystander_ : cluster_.mount();
    EXPECT_EQ(must(reader.walk()), audit.names);
  }

  const Scenario& scenario_;
  Cluster cluster_;
  Mount& bystander_ = cluster_.mount();
  Tree tree_{bystander_};
  std::vector<Operation> operations_ = scenario_.operations(tree_);
  Answers answers_ = Answers(operations_.size());
  std::vector<Mount*> mounts_;
  Names before_;
  int steps_ = 0;
  bool struck_ = false;
  bool down_ = false;
};

class CrashAtEveryStep : public testing::TestWithParam<Scenario> {};

TEST_P(CrashAtEveryStep, LeavesEachOperationWholeOrAbsent) {
  // An intent and a decision, each written, synced and erased, with a step before and after.
  constexpr int least_steps = 12;
  for (const uint64_t seed : seeds(1)) {
    for (const Fault fault : faults) {
      int step = 0;
      for (bool reached = true; reached; ++step) {
        SCOPED_TRACE(fmt::format("fault {} at step {}; {}", raw(fault), step, replay_hint(seed)));
        reached = Trial(GetParam(), seed).run(fault, step);
        if (HasFailure()) return;
      }
      EXPECT_GT(step, least_steps);
      RecordProperty("steps", step - 1);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CrashAtEveryStep, testing::ValuesIn(scenarios),
                         testing::PrintToStringParamName());

class AuditTest : public testing::Test {
 protected:
  void SetUp() override {
    cluster_.settle();
    ASSERT_THAT(cluster_.audit().problems, IsEmpty());
  }

  void put(InodeId near, const std::string& key, std::optional<std::string> value) {
    Batch batch;
    batch.changes.push_back({.key = key, .value = std::move(value)});
    must(cluster_.store(raw(home_of(near))).memory.write(batch));
  }

  template <class Record>
  void edit(InodeId near, const std::string& key, const std::function<void(Record&)>& change) {
    Record record;
    ASSERT_TRUE(
        record.ParseFromString(cluster_.store(raw(home_of(near))).memory.contents().at(key)));
    change(record);
    put(near, key, record.SerializeAsString());
  }

  void expect_problem(const char* words) {
    EXPECT_THAT(cluster_.audit().problems, Contains(HasSubstr(words)));
  }

  Cluster cluster_{1};
  Tree t_{cluster_.mount()};
};

TEST_F(AuditTest, FindsLostRecords) {
  put(t_.a, meta::key::inode(t_.a_file), std::nullopt);
  expect_problem("file dangles");
  expect_problem("totals of shard 0");
  put(t_.b, meta::key::entry(t_.b, "sub"), std::nullopt);
  expect_problem("has no name");
  expect_problem("is unreachable");
  expect_problem("wrong counts");
  put(t_.c_sub, meta::key::partition(t_.c_sub), std::nullopt);
  expect_problem("lacks its partition");
}

TEST_F(AuditTest, FindsWrongAndStrayRecords) {
  edit<pb::Inode>(t_.a, meta::key::inode(t_.a_file), [](auto& inode) { inode.set_links(2); });
  expect_problem("2 links and 1 names");
  edit<pb::Inode>(t_.b, meta::key::inode(t_.b), [](auto& inode) { inode.set_parent(7); });
  expect_problem("wrong parent");
  edit<pb::Partition>(t_.c, meta::key::partition(t_.c), [](auto& part) { part.set_last_hash(7); });
  expect_problem("wrong range");
  put(t_.a, meta::key::partition(t_.b), "");
  expect_problem("stray partition");
  put(t_.a, make_key(meta::key::intent_tag, 7), "");
  expect_problem("still has an intent");
}

TEST_F(AuditTest, FindsALoop) {
  const std::string old_key = meta::key::entry(root_inode, "b");
  put(t_.b_sub, meta::key::entry(t_.b_sub, "b"), cluster_.store(0).memory.contents().at(old_key));
  put(root_inode, old_key, std::nullopt);
  expect_problem("loop");
}

TEST_F(AuditTest, HalfOrLostOrRepeatedOperationsAreNotSerial) {
  const Names before = cluster_.audit().names;
  const std::vector swap{move({t_.a, "file"}, {t_.b, "sub"}, exchange)};
  Names after = before;
  EXPECT_TRUE(is_serial(before, swap, {std::nullopt}, after));
  EXPECT_FALSE(is_serial(before, swap, {0}, after));
  after.at(swap[0].name) = before.at(swap[0].to);
  EXPECT_FALSE(is_serial(before, swap, {std::nullopt}, after));
  after.at(swap[0].to) = before.at(swap[0].name);
  EXPECT_TRUE(is_serial(before, swap, {0}, after));
  EXPECT_FALSE(is_serial(before, swap, {ENOENT}, after));
}

}  // namespace
}  // namespace weft::sim
