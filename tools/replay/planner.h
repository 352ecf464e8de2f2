#pragma once

#include <list>
#include <unordered_map>

#include "common/runtime/result.h"
#include "tools/replay/tree.h"

namespace weft::replay {

// What a replay needs beside its steps.
struct Plan {
  std::deque<Prop> props;
  uint64_t operations = 0;                  // To be played, without the added ones.
  std::map<std::string, uint64_t> skipped;  // By reason.
  std::optional<Duration> first_time;
  Duration last_time{};

  [[nodiscard]] Duration span() const { return last_time - first_time.value_or(last_time); }
};

// Turns a trace's operations into steps that give the same results when they are played in that
// order, by following what they do to names, sizes and handles. It touches no filesystem.
//
// No step can reach outside the tree, whichever others fail: no path has "..", and no symlink
// leads anywhere but down.
class Planner : Pinned {
 public:
  struct Limits {
    int slots = 0;  // Past so many open files, the one that was idle longest is closed.
    size_t filter_bits = size_t{1} << 26;
  };

  Planner(Limits limits, std::function<void(const Step&)> emit);

  Status take(Step step);

  // Closes what is open.
  Plan finish();

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // An inode and a handle.

  struct Open {
    NodeRef node;
    int slot = no_slot;
    uint32_t flags = 0;
    std::list<Key>::iterator turn;
  };

  using Opens = std::map<Key, Open>;

  void note_path(const Step& step);
  void recall_path(Step& step) const;

  void follow(Step& step);
  void follow_failure(Step& step);
  void follow_making(Step& step);
  void follow_rename(const Step& step);
  void follow_open(Step& step);
  void follow_read(Step& step);
  NodeRef follow_write(Step& step);
  void follow_attributes(Step& step);
  void follow_xattr(const Step& step, Node& node);

  NodeRef require_leaf(const std::string& path);
  NodeRef require_other_than_symlink(const std::string& path);
  NodeRef use_handle(Step& step, Type type);
  const Open* open_for_attributes(const Step& step);
  Opens::iterator find_open(const Step& step);
  Open& add_open(const Step& step, NodeRef node, uint32_t flags);
  int remove_open(Opens::iterator open);
  void close(Opens::iterator open);
  [[nodiscard]] Step added(Op op, std::string_view path) const;

  std::function<void(const Step&)> emit_;
  Tree tree_;
  Plan plan_;
  Numbers current_;
  std::unordered_map<uint64_t, std::string> paths_;  // Of inodes. A newer one may displace another.
  Opens opens_;
  std::list<Key> idle_order_;
  std::deque<int> free_slots_;  // Taken in turn, since a slot's next open waits for its close.
};

}  // namespace weft::replay
