#pragma once

#include "meta/coordinator/move_plan.h"
#include "tools/cluster/survey.h"

namespace weft {

inline constexpr cli::Flag rate_flag{
    "--rate", "SIZE", "The most that a target sends in a second (default: storage.heal_rate)"};
inline constexpr cli::Flag dry_run_flag{"--dry-run", "", "Say what would move, and change nothing"};
inline constexpr cli::Flag no_wait_flag{"--no-wait", "", "Return once the moves have started"};

// What "weft drain", "weft rebalance" and "weft retire" share. It only edits the map and watches:
// the servers do the moving, whether or not it keeps running.
class Reshaper : Pinned {
 public:
  // With a first look at the cluster.
  static Result<std::unique_ptr<Reshaper>> open(const cli::Arguments& arguments);

  // As of the latest look.
  [[nodiscard]] const Survey& cluster() const { return found_; }

  // A request for this duty, for whatever --target, --storage and --meta name.
  [[nodiscard]] Result<pb::ReshapeRequest> selection(pb::ClusterMap::Duty duty) const;

  // Asks every group what it holds. Fails if one that is needed does not answer.
  Result<Holdings> measure(const std::function<bool(const pb::Copies&)>& is_needed);

  // Sends the request, and looks again.
  Status send(pb::ReshapeRequest request);

  // Sends it and follows the moves to their end, as far as --dry-run and --no-wait allow. Says
  // whether they have ended.
  Result<bool> carry_out(pb::ReshapeRequest request, const Holdings& holdings);

  // Of all that carry_out() has planned or found under way.
  void report(bool ended) const;

 private:
  struct Move {
    std::vector<uint32_t> from;
    std::vector<uint32_t> to;
    uint64_t bytes = 0;
  };

  explicit Reshaper(cli::Arguments arguments) : arguments_(std::move(arguments)) {}

  Status look();
  void note_moves(const pb::ClusterMap& map, const Holdings& holdings);
  Status follow();
  [[nodiscard]] uint64_t bytes_to_move() const;
  [[nodiscard]] std::string progress() const;

  cli::Arguments arguments_;
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<Node> node_;
  std::optional<uint64_t> rate_;
  Survey found_;
  std::map<uint32_t, Move> moves_;             // By group.
  std::map<uint32_t, uint64_t> healed_bytes_;  // By target, as it last reported.
  uint64_t copied_bytes_ = 0;
};

}  // namespace weft
