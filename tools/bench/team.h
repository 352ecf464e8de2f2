#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/runtime/clock.h"
#include "common/runtime/descriptor.h"
#include "common/runtime/result.h"

namespace weft::bench {

inline constexpr int most_ranks = 16384;

// The ranks of a run. Each has a socket to rank 0, which leads, so that waiting for each other puts
// no load on the filesystem. A rank that dies or falls silent fails the calls of all the others.
class Team {
 public:
  struct Link {
    int rank = 0;
    Descriptor socket;
    pid_t child = 0;  // If the rank is a process that we forked.
  };

  // Rank 0 has a link to every other rank, in order. The others have one, to rank 0.
  Team(int rank, int size, std::vector<Link> links, Duration patience);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool leads() const { return rank_ == 0; }
  [[nodiscard]] bool lost_leader() const { return lost_leader_; }

  // Rank 0 waits for the text of every rank. The others get nothing, and do not wait.
  Result<std::vector<std::string>> gather(std::string text);
  // Gives every rank the text of rank 0.
  Result<std::string> broadcast(std::string text);
  // On rank 0, gives the instant before the first rank was let go.
  Result<Instant> barrier();

  // To call between operations, as a sign of life. It seldom does more than read the clock.
  Status pulse();

  // Passes on a failure. Rank 0 then waits until the others have stopped touching files, and ends
  // those that it forked.
  void disband(const Status& outcome);

 private:
  struct Peer {
    Link link;
    Instant heard;
    std::string inbox;
    std::vector<std::string> texts;
    bool closed = false;
  };

  Status listen(Duration wait, bool awaiting);
  Status receive(Peer& peer);
  void tell_all(char kind, std::string_view text);
  Result<std::vector<std::string>> hear_all();

  int rank_;
  int size_;
  Duration patience_;
  std::vector<Peer> peers_;
  Instant listened_;
  Instant spoke_;
  bool lost_leader_ = false;
};

}  // namespace weft::bench
