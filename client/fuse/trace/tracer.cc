#include "client/fuse/trace/tracer.h"

#include <linux/fuse.h>

#include "client/fuse/operation_names.h"
#include "common/proto/storage_methods.h"

namespace weft::fuse {
namespace {

using control::TraceEntry;

constexpr size_t max_spare_spans = 256;
constexpr Duration job_memory = 2s;

// SplitMix64's. Taking every nth record instead would fall into step with a program's loop.
uint32_t scatter(uint64_t number) {
  number *= 0x9e3779b97f4a7c15;
  number = (number ^ (number >> 30)) * 0xbf58476d1ce4e5b9;
  number = (number ^ (number >> 27)) * 0x94d049bb133111eb;
  return number >> 32;
}

// Its own calls, and those that read ahead or write behind for its file. A write also waits for
// room, which the end of any file's write makes.
bool may_wait_for(const Span& span, const CallReport& call) {
  if (call.cause == span.serial) return true;
  if (call.subject.inode == InodeId{}) return false;
  return raw(call.subject.inode) == span.entry.inode ||
         (span.opcode == FUSE_WRITE && call.method == method::write.id);
}

}  // namespace

Status Tracer::add_reader(uint64_t handle, std::optional<uint32_t> user, control::TraceWish wish) {
  if (wish.version != control::trace_version) return fail(EPROTO);
  if (wish.sample == 0 || is_reader(handle)) return fail(EINVAL);
  const size_t users = std::ranges::count_if(
      readers_, [](const auto& item) { return item.second.user.has_value(); });
  if (readers_.size() == max_readers || (user && users == max_readers / 2)) return fail(EBUSY);

  if (!is_on()) {
    if (!tables_) tables_ = std::make_unique<Tables>();
    wall_offset_ = wall_time().time_since_epoch() - now().time_since_epoch();
    endpoint_.observe(std::bind_front(&Tracer::observe, this));
  }
  readers_[handle] = {.user = user,
                      .least_luck = UINT32_MAX - (UINT32_MAX / wish.sample),
                      .calls = wish.calls != 0};
  return {};
}

void Tracer::remove_reader(uint64_t handle) {
  if (readers_.erase(handle) > 0 && !is_on()) endpoint_.observe(nullptr);
}

// No operation waits for its thread's job to be found, so the first few are given theirs here.
Task<Result<Backlog::Page>> Tracer::read(uint64_t handle) {
  const auto reader = readers_.find(handle);
  if (reader == readers_.end()) co_return fail(EINVAL);
  Backlog& backlog = reader->second.backlog;
  if (!backlog.oldest_may_lack_jobs()) co_return backlog.take();
  Backlog::Page page = backlog.take();
  for (std::string_view left(page->bytes.data(), page->size); !left.empty();) {
    char* start = &page->bytes[page->size - left.size()];
    const TraceEntry entry = control::unpack(left).value();
    left.remove_prefix(entry.texts_size());
    if (!entry.lacks_job()) continue;
    const std::optional<JobId> found = co_await jobs_.job_of({entry.thread, entry.uid});
    const JobId job = found.value_or(user_job(entry.uid));
    std::memcpy(start, &job, sizeof job);
  }
  co_return page;
}

std::unique_ptr<Span> Tracer::begin(Thread thread, Instant time) {
  const uint64_t serial = ++serial_;
  Reactor::current().set_cause(serial);
  tables_->origins[serial % tables_->origins.size()] = {serial, thread};
  const uint32_t luck = scatter(serial);
  const auto wants = [&](const auto& item) { return item.second.wants(thread.uid, luck); };
  if (std::ranges::none_of(readers_, wants)) return nullptr;

  if (spare_.empty()) spare_.push_back(std::make_unique<Span>());
  std::unique_ptr<Span> span = std::move(spare_.back());
  spare_.pop_back();
  span->entry = {.job = raw(job_of(thread, time)), .uid = thread.uid, .thread = thread.id};
  span->path.clear();
  span->to.clear();
  span->serial = serial;
  span->luck = luck;
  span->began = time;
  span->waits = Waits(time);
  running_.push_back(*span);
  return span;
}

void Tracer::end(std::unique_ptr<Span> span) {
  set_times(span->began, span->ended, span->waits.split(), span->entry);
  for (auto& [handle, reader] : readers_) {
    if (!reader.wants(span->entry.uid, span->luck)) continue;
    reader.backlog.add(span->entry, operation_name(span->opcode), span->path, span->to);
  }
  if (spare_.size() < max_spare_spans) spare_.push_back(std::move(span));
}

Tracer::Use& Tracer::use_of(InodeId file) {
  return tables_->uses[scatter(raw(file)) % tables_->uses.size()];
}

const Tracer::Use* Tracer::last_use(InodeId file) {
  const Use& use = use_of(file);
  return use.file == file ? &use : nullptr;
}

JobId Tracer::job_of(Thread thread, Instant time) {
  KnownJob& known = tables_->jobs[thread.id % tables_->jobs.size()];
  if (known.thread != thread || time >= known.until) {
    known = {.thread = thread, .until = time + job_memory};
    spawn(find_job(thread));
  }
  return known.job;
}

Task<> Tracer::find_job(Thread thread) {
  const std::optional<JobId> job = co_await jobs_.job_of(thread);
  KnownJob& known = tables_->jobs[thread.id % tables_->jobs.size()];
  if (job && known.thread == thread) known.job = *job;
}

void Tracer::observe(const CallReport& call) {
  std::optional<Thread> origin = origin_of(call);
  for (Link* link = &running_.front(); link != &running_; link = &link->front()) {
    auto& span = static_cast<Span&>(*link);
    if (!may_wait_for(span, call)) continue;
    span.waits.add(call);
    if (!origin && call.cause == span.serial && call.subject.inode == InodeId{}) {
      origin = {span.entry.thread, span.entry.uid};
    }
  }
  record(call, origin);
}

// One user's write may send off another's buffered bytes, so data goes by its file.
std::optional<Tracer::Thread> Tracer::origin_of(const CallReport& call) {
  if (call.subject.inode != InodeId{}) {
    const Use* use = last_use(call.subject.inode);
    return use == nullptr ? std::nullopt : std::optional(use->thread);
  }
  const Origin& origin = tables_->origins[call.cause % tables_->origins.size()];
  if (call.cause == 0 || origin.serial != call.cause) return std::nullopt;
  return origin.thread;
}

void Tracer::record(const CallReport& call, std::optional<Thread> origin) {
  const uint32_t luck = scatter(++serial_);
  const auto owner = origin.transform([](Thread thread) { return thread.uid; });
  for (auto& [handle, reader] : readers_) {
    if (!reader.calls || !reader.wants(owner, luck)) continue;
    TraceEntry entry{
        .job = raw(call.job == JobId{} && origin ? job_of(*origin, call.ended) : call.job),
        .inode = raw(call.subject.inode),
        .offset = call.subject.offset,
        .length = call.subject.length,
        .bytes = call.error == 0 ? call.subject.length : 0,
        .uid = owner.value_or(0),
        .thread = origin ? origin->id : 0,
        .error = call.error,
        .is_call = 1};
    set_times(call.began, call.ended, split_of(call), entry);
    reader.backlog.add(entry, call.name, {}, {});
  }
}

void Tracer::set_times(Instant began, Instant ended, const WaitSplit& split,
                       TraceEntry& entry) const {
  entry.time_ns = (began.time_since_epoch() + wall_offset_) / 1ns;
  entry.duration_ns = (ended - began) / 1ns;
  entry.network_ns = split.network / 1ns;
  entry.queue_ns = split.queue / 1ns;
  entry.disk_ns = split.disk / 1ns;
  entry.metadata_ns = split.metadata / 1ns;
  entry.server = raw(split.server);
  entry.target = split.target ? raw(*split.target) + 1 : 0;
}

}  // namespace weft::fuse
