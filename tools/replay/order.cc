#include "tools/replay/order.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

namespace weft::replay {
namespace {

uint64_t id_of(std::string_view path) { return std::hash<std::string_view>{}(path); }

}  // namespace

Order::Placed Order::place(const Step& step) {
  const size_t lane = lane_for(step.thread);
  lanes_[lane].last_used = ++steps_;
  current_ = {.turn = {.lane = lane, .number = ++lanes_[lane].placed}};

  own(Subject::thread, step.thread);  // It may have had another lane before.
  if (step.slot != no_slot) {
    opens(step.op) || closes(step.op) ? own(Subject::slot, step.slot)
                                      : share(Subject::slot, step.slot);
  }
  claim_path(step.path, changes_names(step.op));
  if (has_two_paths(step.op)) claim_path(step.to, true);
  if (step.op == Op::opendir) follow_sharers(Subject::entries, id_of(step.path));
  if (step.file != 0) claim_content(step);
  return std::move(current_);
}

// When lanes run out, a new thread takes over the one that was idle longest.
size_t Order::lane_for(uint64_t thread) {
  if (const auto found = lane_of_thread_.find(thread); found != lane_of_thread_.end()) {
    return found->second;
  }
  if (lanes_.size() < most_lanes_) {
    lanes_.push_back({.thread = thread, .followed = std::vector<uint64_t>(most_lanes_)});
    return lane_of_thread_[thread] = lanes_.size() - 1;
  }
  const auto idlest = std::ranges::min_element(lanes_, {}, &Lane::last_used);
  lane_of_thread_.erase(std::exchange(idlest->thread, thread));
  return lane_of_thread_[thread] = idlest - lanes_.begin();
}

// A step shares every directory above it, so that a rename or an rmdir follows all work below.
void Order::claim_path(std::string_view path, bool changes) {
  std::string_view parent = ".";
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/', end + 1)) {
    parent = path.substr(0, end);
    share(Subject::path, id_of(parent));
  }
  if (!changes) return share(Subject::path, id_of(path));
  own(Subject::path, id_of(path));
  share(Subject::entries, id_of(parent));
}

// Writes to one file overlap each other and earlier reads, as those of a job's ranks do.
void Order::claim_content(const Step& step) {
  const bool resets = is_any(step.op, Op::setattr, Op::setxattr, Op::removexattr) ||
                      (opens(step.op) && (step.flags & O_TRUNC) != 0);
  resets ? own(Subject::attributes, step.file) : share(Subject::attributes, step.file);
  if (is_any(step.op, Op::write, Op::fallocate)) share(Subject::writes, step.file);
  if (is_any(step.op, Op::read, Op::fsync)) follow_sharers(Subject::writes, step.file);
}

void Order::own(Subject subject, uint64_t id) {
  Uses& uses = uses_of(subject, id);
  follow(std::exchange(uses.owner, current_.turn));
  for (const Turn sharer : uses.sharers) follow(sharer);
  uses.sharers.clear();
}

void Order::share(Subject subject, uint64_t id) {
  Uses& uses = uses_of(subject, id);
  follow(uses.owner);
  const auto same = std::ranges::find(uses.sharers, current_.turn.lane, &Turn::lane);
  if (same == uses.sharers.end()) return uses.sharers.push_back(current_.turn);
  *same = current_.turn;
}

void Order::follow_sharers(Subject subject, uint64_t id) {
  for (const Turn sharer : uses_of(subject, id).sharers) follow(sharer);
}

void Order::follow(Turn earlier) {
  uint64_t& followed = lanes_[current_.turn.lane].followed[earlier.lane];
  if (earlier.lane == current_.turn.lane || earlier.number <= followed) return;
  followed = earlier.number;
  current_.after.push_back(earlier);
}

Order::Uses& Order::uses_of(Subject subject, uint64_t id) {
  return uses_[(id << 3) | std::to_underlying(subject)];
}

void Order::forget(std::span<const uint64_t> played) {
  const auto is_over = [&](Turn turn) { return turn.number <= played[turn.lane]; };
  std::erase_if(uses_, [&](const auto& each) {
    return is_over(each.second.owner) && std::ranges::all_of(each.second.sharers, is_over);
  });
}

}  // namespace weft::replay
