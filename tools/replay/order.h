#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "tools/replay/step.h"

namespace weft::replay {

// A step's place: the lane that plays it, and which of that lane's steps it is, from 1.
struct Turn {
  size_t lane = 0;
  uint64_t number = 0;
};

// Gives each traced thread a lane, and tells each step which steps of other lanes it must follow.
// Those always stand earlier in the trace, so lanes that play their steps in order cannot deadlock.
class Order {
 public:
  struct Placed {
    Turn turn;
    std::vector<Turn> after;
  };

  explicit Order(size_t most_lanes) : most_lanes_(most_lanes) {}

  Placed place(const Step& step);

  // Lets go of steps that are over, given the last number that each lane has played.
  void forget(std::span<const uint64_t> played);

  [[nodiscard]] size_t remembered() const { return uses_.size(); }

 private:
  // What steps have in common. Two that hash alike only make a step wait without need.
  enum class Subject : uint8_t { thread, slot, path, entries, attributes, writes };

  // As with a lock: an owner follows all before it, and sharers follow the last owner.
  struct Uses {
    Turn owner;
    std::vector<Turn> sharers;  // The last of each lane.
  };

  struct Lane {
    uint64_t thread = 0;
    uint64_t placed = 0;
    uint64_t last_used = 0;
    std::vector<uint64_t> followed;  // The last number of each lane that it has waited for.
  };

  size_t lane_for(uint64_t thread);
  void claim_path(std::string_view path, bool changes);
  void claim_content(const Step& step);

  void own(Subject subject, uint64_t id);
  void share(Subject subject, uint64_t id);
  void follow_sharers(Subject subject, uint64_t id);
  void follow(Turn earlier);
  Uses& uses_of(Subject subject, uint64_t id);

  size_t most_lanes_;
  std::vector<Lane> lanes_;
  std::unordered_map<uint64_t, size_t> lane_of_thread_;
  std::unordered_map<uint64_t, Uses> uses_;
  uint64_t steps_ = 0;
  Placed current_;
};

}  // namespace weft::replay
