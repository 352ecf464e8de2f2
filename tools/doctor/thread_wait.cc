#include "tools/doctor/thread_wait.h"

#include <fcntl.h>

#include "tools/doctor/tally.h"

namespace weft::doctor {
namespace {

using State = Glimpse::State;

// Well within what WaitShare keeps open.
constexpr Duration longest_stretch = 30s;

// The most system time that I/O can explain. The rest is the job's own, such as its page faults.
constexpr Duration most_per_operation = 100us;
constexpr Duration most_per_cached_read = 5us;
constexpr Duration most_per_byte = 1ns;

// What a call costs outside the kernel. One that has slept finds the core's caches cold.
constexpr Duration outside_per_operation = 5us;
constexpr Duration outside_per_cached_read = 300ns;

// A fair scheduler makes a thread wait for the time that it has had. This much of it costs as long
// a wait as one reply does, by a fit to jobs that time themselves on overloaded cores.
constexpr Duration work_per_wait = 200us;

bool is_blocked(const Glimpse& glimpse) {
  return glimpse.state == State::in_mount || glimpse.state == State::in_io;
}

double ratio(auto part, auto whole) {
  return whole > 0 ? std::min(1.0, static_cast<double>(part) / static_cast<double>(whole)) : 1;
}

Duration scaled(Duration time, double factor) {
  return std::chrono::duration_cast<Duration>(time * factor);
}

uint64_t beyond(uint64_t count, uint64_t known) { return count - std::min(count, known); }

// Of a thread's waits for a core. Each operation ends in one, and the thread's own work earns
// others.
double share_after_replies(uint64_t operations, uint64_t turns, Duration own_cpu) {
  if (operations == 0) return 0;
  const uint64_t replies = std::clamp<uint64_t>(turns, 1, operations);
  const double earned = in_seconds(own_cpu) / in_seconds(work_per_wait);
  const double others = std::max(static_cast<double>(beyond(turns, replies)), earned);
  return static_cast<double>(replies) / (static_cast<double>(replies) + others);
}

}  // namespace

void ThreadWait::note(const trace::Record& record, Instant ended) {
  if (record.op == "open" && record.error == 0 && (record.flags & O_ACCMODE) != O_WRONLY) {
    ++open_files_;
  }
  if (record.op == "release") open_files_ = beyond(open_files_, 1);
  if (!is_awaited(record) || ended <= since_) return;

  const Load load{.count = 1, .bytes = record.bytes, .time = record.duration};
  operations_ += load;
  last_ended_ = ended;
  if (record.op != "read") return;
  reads_ += load;
  open_files_ = std::max<uint64_t>(open_files_, 1);  // It may have been open before the watch.
}

std::optional<Stretch> ThreadWait::see(const Glimpse& glimpse) {
  const bool has_run = glimpse.cpu != last_.cpu || glimpse.turns != last_.turns;
  // A record can come a little after the reply that it tells of.
  const bool awaits_record = operations_.count == 0 && (is_blocked(glimpse) || is_blocked(last_));
  advance(glimpse);
  const bool is_clear = !awaits_record && (has_run || glimpse.state == State::elsewhere);
  if (!is_clear && glimpse.at - start_.at < longest_stretch) return std::nullopt;
  return close();
}

Stretch ThreadWait::finish(const Glimpse& glimpse) {
  advance(glimpse);
  return close();
}

Stretch ThreadWait::remainder() const {
  const Instant to = std::max(start_.at, last_ended_);
  return {.from = start_.at, .to = to, .waited = std::min(operations_.time, to - start_.at)};
}

// Each of two glimpses stands for half of the time between them.
void ThreadWait::advance(const Glimpse& glimpse) {
  const Duration half = (glimpse.at - last_.at) / 2;
  if (last_.state == State::elsewhere) elsewhere_ += half;
  if (glimpse.state == State::elsewhere) elsewhere_ += half;
  last_ = glimpse;
}

Stretch ThreadWait::close() {
  Stretch stretch{.from = start_.at, .to = last_.at};
  const Duration cpu = last_.cpu - start_.cpu;
  const Duration ready = last_.ready - start_.ready;
  const Duration in_calls = cpu_in_calls(stretch);

  // Waits for a core that follow no reply can begin at any point of the thread's running.
  const double after_replies =
      share_after_replies(operations_.count, last_.turns - start_.turns, cpu - in_calls);
  const double within_calls = in_calls == 0ns ? 0 : ratio(in_calls.count(), cpu.count());
  stretch.starved = scaled(ready, after_replies + ((1 - after_replies) * within_calls));
  stretch.cached_reads.time +=
      scaled(ready, (1 - after_replies) * ratio(stretch.cached_reads.time.count(), cpu / 1ns + 1));
  stretch.waited = in_calls + stretch.starved;
  stretch.computing = cpu + ready - stretch.waited;

  const Duration asleep = (stretch.to - stretch.from) - cpu - ready - elsewhere_;
  if (operations_.count == 0 && last_.state == State::in_mount) stretch.unanswered = asleep;
  if (operations_.count > 0 || follows_operations_ || last_.state == State::in_mount) {
    stretch.waited += asleep;
  }

  follows_operations_ = operations_.count > 0;
  start_ = last_;
  elsewhere_ = {};
  operations_ = reads_ = {};
  return stretch;
}

// Reads that did not reach the mount count as the page cache's, while a file on it is open.
Duration ThreadWait::cpu_in_calls(Stretch& stretch) {
  Load& cached = stretch.cached_reads;
  if (open_files_ > 0) {
    cached.count = beyond(last_.read_calls - start_.read_calls, reads_.count);
    if (cached.count > 0) cached.bytes = last_.read_bytes - start_.read_bytes;
  }
  if (operations_.count + cached.count == 0) return {};

  user_ticks_ += last_.user_ticks - start_.user_ticks;
  system_ticks_ += last_.system_ticks - start_.system_ticks;
  const Duration system =
      scaled(last_.cpu - start_.cpu, ratio(system_ticks_, system_ticks_ + user_ticks_));
  const auto most = [](const Load& load, Duration each) -> Duration {
    return (each * load.count) + (most_per_byte * load.bytes);
  };
  const Duration for_cache = most(cached, most_per_cached_read);
  const Duration for_both = for_cache + most(operations_, most_per_operation);
  const Duration outside =
      (outside_per_operation * operations_.count) + (outside_per_cached_read * cached.count);
  const Duration time = std::min(std::min(system, for_both) + outside, last_.cpu - start_.cpu);
  cached.time = scaled(time, ratio(for_cache.count(), for_both.count()));
  return time;
}

}  // namespace weft::doctor
