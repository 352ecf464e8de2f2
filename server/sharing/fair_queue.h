#pragma once

#include <map>

#include "common/cluster/sharing.h"
#include "common/runtime/clock.h"
#include "common/runtime/link.h"

namespace weft {

// In which order one target serves what waits for it. It does no I/O and reads no clock.
//
// Jobs get bytes in proportion to their weights. Reads may run ahead of that by `lead`, so a job
// that stays within its share never finds a write in front of its reads. Within a job, reads go
// ahead of writes, which keep a quarter. Background work keeps a sixteenth. Only a cap ever holds
// a request back while nothing else waits.
class FairQueue : Pinned {
 public:
  static constexpr uint64_t lead = 4 * mib;

  enum class Kind : uint8_t {
    read,
    write,
    copy,  // A follower's write. Its primary holds locks meanwhile, and has applied the cap.
    background,
  };

  // It leaves the queue with its last slice, or when it dies.
  struct Request : Link {
    JobId job{};
    Kind kind = Kind::read;
    uint64_t left = 0;
    Instant due = Instant::max();  // Then it goes first, whatever its share or its cap.
  };

  struct Slice {
    Request* request = nullptr;
    uint64_t bytes = 0;
  };

  // They hold for what already waits, too.
  void set_terms(const pb::Sharing& sharing);
  [[nodiscard]] bool is_capped(JobId job) const { return terms_for(job).cap != 0; }

  void add(Request& request);

  // Up to `most` bytes of the request whose turn it is, or nothing if none may go.
  Slice next(Instant time, uint64_t most);

  // After next() has given nothing: when it may give something.
  [[nodiscard]] Instant next_chance() const;

 private:
  struct Terms {
    uint32_t weight = default_weight;
    uint64_t cap = 0;
  };

  // Lets one queue go ahead of another, which keeps one part in `parts` of the bytes.
  class Precedence {
   public:
    explicit Precedence(int64_t parts) : parts_(parts) {}

    [[nodiscard]] Request* choose(Request* first, Request* second) const;
    void note_overtaken(uint64_t bytes);
    void note_served(uint64_t bytes);

   private:
    int64_t parts_;
    int64_t owed_ = 0;  // To the second.
  };

  struct Job {
    Terms terms;
    Link reads;
    Link copies;
    Link writes;
    Precedence reads_first{4};
    Precedence copies_first{4};
    double served = 0;  // On the scale of `level_`.
    Instant served_at;
    Instant capped_until = Instant::min();

    [[nodiscard]] bool is_waiting() const;
    [[nodiscard]] Request* first(Instant time) const;
    void charge(Kind kind, uint64_t bytes, Instant time);
  };

  [[nodiscard]] Terms terms_for(JobId job) const;
  [[nodiscard]] Request* most_urgent() const;
  [[nodiscard]] Request* fairest(Instant time) const;
  void raise_level(uint64_t bytes, Instant time);
  void settle_idle(Instant time);

  std::map<JobId, Terms> terms_;
  std::map<JobId, Job> jobs_;  // Those that wait, or have lately had more than their share.
  Link background_;
  Precedence jobs_first_{16};
  double level_ = 0;  // The bytes that a job of the default weight has been entitled to.
};

}  // namespace weft
