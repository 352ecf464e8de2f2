#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/runtime/clock.h"

namespace weft {

// SplitMix64. The standard distributions differ between libraries, and a seed must not.
class SeededRandom {
 public:
  explicit SeededRandom(uint64_t seed) : state_(seed) {}

  uint64_t next();
  uint64_t below(uint64_t bound) { return next() % bound; }
  bool chance(double probability);
  Duration between(Duration least, Duration most);

 private:
  uint64_t state_;
};

// A simulation's time, its chance, what is due to happen, and the trace of what has.
class Timeline : Pinned {
 public:
  explicit Timeline(uint64_t seed) : seed_(seed), random_(seed) {}

  [[nodiscard]] uint64_t seed() const { return seed_; }
  [[nodiscard]] SeededRandom& random() { return random_; }
  [[nodiscard]] Instant now() const { return now_; }
  void advance_to(Instant time) { now_ = std::max(now_, time); }

  // Events of one instant happen in the order given. They run outside any process.
  void at(Instant time, std::function<void()> event) { events_.emplace(time, std::move(event)); }
  [[nodiscard]] std::optional<Instant> next_event() const;
  void run_next_event();

  // Adds a line to the trace. Only its hash is kept, unless keep_lines() was called.
  void note(std::string_view line);
  void keep_lines() { keep_lines_ = true; }
  [[nodiscard]] uint64_t trace_hash() const { return trace_hash_; }
  [[nodiscard]] const std::vector<std::string>& lines() const { return lines_; }

 private:
  uint64_t seed_;
  SeededRandom random_;
  Instant now_{1h};  // Well past Instant{}, which code takes for "long ago".
  std::multimap<Instant, std::function<void()>> events_;
  uint64_t trace_hash_ = 0;
  bool keep_lines_ = false;
  std::vector<std::string> lines_;
};

}  // namespace weft
