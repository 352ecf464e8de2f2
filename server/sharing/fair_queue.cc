#include "server/sharing/fair_queue.h"

#include <algorithm>
#include <limits>

namespace weft {
namespace {

using Request = FairQueue::Request;

// A capped job may make up for this long a pause, and so for a timer that was late.
constexpr Duration cap_burst = 100ms;

// Requests that come due pass a cap. The job pays for them, but not for ever.
constexpr Duration longest_cap_debt = 30s;

constexpr Duration idle_job_life = 1s;
constexpr double never = std::numeric_limits<double>::infinity();

Request* front_of(const Link& queue) {
  return queue.alone() ? nullptr : static_cast<Request*>(&queue.front());
}

double weighted(uint64_t bytes, uint64_t weight) {
  return static_cast<double>(bytes) * default_weight / static_cast<double>(weight);
}

}  // namespace

Request* FairQueue::Precedence::choose(Request* first, Request* second) const {
  const bool owed = std::cmp_greater_equal(owed_, lead);
  return first == nullptr || (second != nullptr && owed) ? second : first;
}

void FairQueue::Precedence::note_overtaken(uint64_t bytes) {
  if (std::cmp_less(owed_, lead)) owed_ += static_cast<int64_t>(bytes);
}

void FairQueue::Precedence::note_served(uint64_t bytes) {
  if (owed_ > 0) owed_ -= (parts_ - 1) * static_cast<int64_t>(bytes);
}

bool FairQueue::Job::is_waiting() const {
  return !reads.alone() || !copies.alone() || !writes.alone();
}

Request* FairQueue::Job::first(Instant time) const {
  if (time < capped_until) return front_of(copies);
  return reads_first.choose(front_of(reads),
                            copies_first.choose(front_of(copies), front_of(writes)));
}

void FairQueue::Job::charge(Kind kind, uint64_t bytes, Instant time) {
  served += weighted(bytes, terms.weight);
  served_at = time;
  if (kind != Kind::read) {
    reads_first.note_served(bytes);
  } else if (!copies.alone() || !writes.alone()) {
    reads_first.note_overtaken(bytes);
  }
  if (kind == Kind::write) copies_first.note_served(bytes);
  if (kind == Kind::copy && !writes.alone()) copies_first.note_overtaken(bytes);
  if (kind == Kind::copy || terms.cap == 0) return;
  const Duration cost(Duration(1s).count() * bytes / terms.cap);
  capped_until = std::min(std::max(capped_until, time - cap_burst) + cost, time + longest_cap_debt);
}

void FairQueue::set_terms(const pb::Sharing& sharing) {
  terms_.clear();
  for (const pb::Sharing::Terms& terms : sharing.terms()) {
    if (sharing.off()) break;
    terms_[JobId{terms.job()}] = {.weight = std::max(terms.weight(), 1U), .cap = terms.cap()};
  }
  for (auto& [id, job] : jobs_) {
    const Terms old = std::exchange(job.terms, terms_for(id));
    if (job.terms.cap != old.cap) job.capped_until = Instant::min();
    if (job.terms.weight != old.weight) job.served = level_;
  }
}

FairQueue::Terms FairQueue::terms_for(JobId job) const {
  const auto found = terms_.find(job);
  return found == terms_.end() ? Terms() : found->second;
}

void FairQueue::add(Request& request) {
  if (request.kind == Kind::background) return background_.push_back(request);
  const auto [place, is_new] = jobs_.try_emplace(request.job);
  Job& job = place->second;
  if (is_new) job.terms = terms_for(request.job);
  if (!job.is_waiting()) job.served = std::max(job.served, level_);
  if (request.kind == Kind::read) return job.reads.push_back(request);
  (request.kind == Kind::copy ? job.copies : job.writes).push_back(request);
}

FairQueue::Slice FairQueue::next(Instant time, uint64_t most) {
  settle_idle(time);
  Request* request = most_urgent();
  if (request != nullptr && time < request->due) {
    request = jobs_first_.choose(fairest(time), front_of(background_));
  }
  if (request == nullptr) return {};

  const uint64_t bytes = std::min(request->left, most);
  if (request->kind == Kind::background) {
    jobs_first_.note_served(bytes);
  } else {
    if (!background_.alone()) jobs_first_.note_overtaken(bytes);
    raise_level(bytes, time);
    jobs_.at(request->job).charge(request->kind, bytes, time);
  }
  request->left -= bytes;
  if (request->left == 0) request->unlink();
  return {.request = request, .bytes = bytes};
}

Instant FairQueue::next_chance() const {
  const Request* urgent = most_urgent();
  Instant chance = urgent == nullptr ? Instant::max() : urgent->due;
  for (const auto& [id, job] : jobs_) {
    if (job.is_waiting()) chance = std::min(chance, job.capped_until);
  }
  return chance;
}

// Of the first in each queue, the one that is due soonest.
Request* FairQueue::most_urgent() const {
  Request* urgent = front_of(background_);
  for (const auto& [id, job] : jobs_) {
    for (Request* first : {front_of(job.reads), front_of(job.copies), front_of(job.writes)}) {
      if (first != nullptr && (urgent == nullptr || first->due < urgent->due)) urgent = first;
    }
  }
  return urgent;
}

Request* FairQueue::fairest(Instant time) const {
  Request* best = nullptr;
  double least = never;
  for (const auto& [id, job] : jobs_) {
    Request* first = job.first(time);
    if (first == nullptr) continue;
    const double served = job.served - (first->kind == Kind::read ? lead : 0);
    if (served < least) best = first;
    least = std::min(least, served);
  }
  return best;
}

// As if the bytes had been dealt to all who have a claim on them, or have had theirs in advance.
void FairQueue::raise_level(uint64_t bytes, Instant time) {
  uint64_t weights = 0;
  double least = never;
  for (const auto& [id, job] : jobs_) {
    const bool ready = job.first(time) != nullptr;
    if (ready) least = std::min(least, job.served);
    if (ready || job.served > level_) weights += job.terms.weight;
  }
  if (weights > 0) level_ += weighted(bytes, weights);
  if (least != never) level_ = std::max(level_, least);
}

// A job saves nothing up while it is idle or capped.
void FairQueue::settle_idle(Instant time) {
  for (auto item = jobs_.begin(); item != jobs_.end();) {
    Job& job = item->second;
    const bool even = job.served <= level_ || time - job.served_at > idle_job_life;
    if (job.first(time) == nullptr) job.served = std::max(job.served, level_);
    // A job comes back with a whole burst, so it must have earned one.
    const bool forgotten = even && !job.is_waiting() && job.capped_until <= time - cap_burst;
    item = forgotten ? jobs_.erase(item) : std::next(item);
  }
  if (jobs_.empty()) level_ = 0;
}

}  // namespace weft
