#include "client/api/job.h"

#include "common/layout/checksum.h"
#include "common/layout/marks.h"

namespace weft::api {
namespace {

// A client refuses a receipt of more than 384, and a file can be on more targets than that.
constexpr int marks_per_receipt = 256;

// The waiter is woken once for all the replies that arrived together, or if the task is destroyed.
Task<> wake_soon(std::shared_ptr<Queue> queue) {
  const std::unique_ptr<Queue, decltype([](Queue* owed) { owed->wake(); })> alarm(queue.get());
  co_await yield();
}

}  // namespace

// Only an engine that has stopped drops a job, and perhaps on the caller's thread.
Job::~Job() {
  for (Progress& progress : requests_) {
    if (progress.finished()) continue;
    progress.status = fail(ESHUTDOWN, "the process is exiting");
    if (complete(progress)) queue_->wake();
  }
}

void Job::Progress::advance(uint64_t start, uint64_t end) {
  if (const auto following = ahead.extract(end)) end = following.mapped();
  if (start == done) {
    done = end;
  } else if (auto at = ahead.lower_bound(start); at != ahead.begin() && (--at)->second == start) {
    at->second = end;
  } else {
    ahead.emplace(start, end);
  }
}

void Job::Progress::rewind() {
  done = 0;
  ahead.clear();
  status = {};
}

void Job::add(Request request) {
  requests_.push_back({.request = std::move(request)});
  ++unfinished_;
}

pb::WritePlan Job::write_plan() const {
  pb::WritePlan plan;
  if (direction_ == Direction::read) return plan;
  uint64_t start = UINT64_MAX;
  uint64_t bytes = 0;
  for (const Progress& progress : requests_) {
    const Ranges& ranges = progress.request.ranges;
    if (progress.finished() || ranges.length == 0) continue;
    const bool alike = ranges.count == 1 || ranges.stride % block_size == 0;
    const uint64_t blocks = blocks_touched(alike ? ranges.offset : block_size - 1, ranges.length);
    bytes = std::min(bytes + (ranges.count * blocks * block_size), max_file_size);
    start = std::min(start, round_down(ranges.offset, block_size));
    plan.set_end(std::max(plan.end(), ranges.end()));
  }
  if (bytes > 0) plan.set_bytes(std::min(bytes, round_up(plan.end(), block_size) - start));
  return plan;
}

std::vector<Demand> Job::begin() {
  const uint64_t size = direction_ == Direction::read ? grant->inode().size() : max_file_size;
  std::vector<Demand> demands;
  demands.reserve(unfinished_);
  for (size_t i = 0; i < requests_.size(); ++i) {
    Progress& progress = requests_[i];
    if (progress.finished()) continue;
    const Request& request = progress.request;
    if (is_outdated(progress.status)) progress.rewind();
    progress.ahead.clear();
    progress.length = request.ranges.bytes_below(size);
    if (progress.status && progress.done < progress.length) {
      const Segment whole{i, request.buffer->memory.get(), request.place, progress.length};
      demands.push_back({request.ranges, whole, progress.done});
    } else if (direction_ == Direction::read || progress.length == 0) {
      finish(progress);
    }
  }
  std::ranges::sort(demands, {}, [](const Demand& demand) { return demand.ranges.offset; });
  return demands;
}

void Job::rewind() {
  for (Progress& progress : requests_) progress.rewind();
}

bool Job::needs(const Transfer& transfer) const {
  return std::ranges::any_of(transfer.segments, [this](const Segment& segment) {
    return requests_[segment.request].status.has_value();
  });
}

void Job::note(const Transfer& transfer, const Status& status) {
  for (const Segment& segment : transfer.segments) {
    Progress& progress = requests_[segment.request];
    if (progress.status) progress.status = status;
    const uint64_t start = segment.place - progress.request.place;
    progress.advance(start, start + segment.length);
    if (direction_ == Direction::read && progress.done == progress.length &&
        !is_outdated(progress.status)) {
      finish(progress);
    }
  }
}

void Job::note(const pb::WriteReply& reply) {
  add_marks(*receipt_.mutable_marks(), reply.marks());
  receipt_.set_added_bytes(receipt_.added_bytes() + reply.added_bytes());
}

std::vector<pb::Receipt> Job::take_receipts() {
  const pb::Receipt whole = std::exchange(receipt_, {});
  pb::Receipt blank;
  blank.set_data_id(grant->inode().data_id());
  blank.set_layout_generation(grant->inode().layout_generation());
  blank.set_truncate_generation(grant->inode().truncate_generation());
  std::vector parts{blank};
  for (const pb::WriteMark& mark : whole.marks()) {
    if (parts.back().marks_size() == marks_per_receipt) parts.push_back(blank);
    *parts.back().add_marks() = mark;
  }
  pb::Receipt& last = parts.back();
  last.set_added_bytes(whole.added_bytes());
  last.set_admitted_bytes(grant->admitted_bytes());
  for (const Progress& progress : requests_) {
    if (!progress.status) last.set_miscounted(true);
    if (progress.finished() || !progress.status) continue;
    last.set_end(std::max(last.end(), progress.request.ranges.end()));
  }
  return parts;
}

void Job::finish(const Status& status) {
  for (Progress& progress : requests_) {
    if (progress.finished()) continue;
    if (progress.status || (!status && is_outdated(progress.status))) progress.status = status;
    finish(progress);
  }
}

void Job::finish(Progress& progress) {
  if (complete(progress)) spawn(wake_soon(queue_));
}

// The references go first, so that whoever sees the completion can unregister and really close.
bool Job::complete(Progress& progress) {
  progress.request.buffer = nullptr;
  if (--unfinished_ == 0) file_ = nullptr;
  Completion completion{.tag = progress.request.tag, .bytes = progress.length};
  if (!progress.status) completion.bytes = fail(progress.status.error());
  return queue_->complete(std::move(completion));
}

}  // namespace weft::api
