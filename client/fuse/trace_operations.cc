#include <linux/fuse.h>
#include <unistd.h>

#include "client/fuse/filesystem.h"
#include "client/fuse/trace/question.h"

namespace weft::fuse {

Status Filesystem::start_trace(Request& request, uint64_t handle, std::string_view input) {
  control::TraceWish wish;
  if (input.size() != sizeof wish) return fail(EINVAL);
  std::memcpy(&wish, input.data(), sizeof wish);
  // Squashing guards the cluster's files. A node's root can watch its own node in any case.
  const uint32_t uid = request.squashed() ? 0 : request.caller().uid;
  const bool sees_all = uid == 0 || uid == ::geteuid();
  const bool was_on = tracer_.is_on();
  if (const Status added =
          tracer_.add_reader(handle, sees_all ? std::nullopt : std::optional(uid), wish);
      !added) {
    request.reply(fuse_reply_err, added.error().code);  // Not all are errnos of files.
    return {};
  }
  if (!was_on) {
    for (const auto& [number, open] : handles_) {
      tracer_.note_use({open->file->id(), number, open->opener});
    }
  }
  request.reply(fuse_reply_ioctl, 0, nullptr, 0);
  return {};
}

Task<Status> Filesystem::read_trace(Request& request, uint64_t handle) {
  WEFT_CO_ASSIGN(const Backlog::Page page, co_await tracer_.read(handle));
  request.reply(fuse_reply_ioctl, 0, page.get(), offsetof(control::TracePage, bytes) + page->size);
  co_return {};
}

std::unique_ptr<Span> Filesystem::begin_span(std::string_view message, Instant time) {
  const Question asked = read_question(message);
  if (asked.handle != 0 && tracer_.is_reader(asked.handle)) return nullptr;
  const InodeId inode = kernel_.notifier.inode_of(asked.node);
  const Handle* handle = find_handle(asked.handle);
  JobFinder::Thread thread{.id = asked.thread, .uid = asked.uid};
  if (handle != nullptr) {
    // The kernel releases files and writes pages back in nobody's name.
    if (thread == JobFinder::Thread()) thread = handle->opener;
    tracer_.note_use({inode, asked.handle, thread});
  }
  std::unique_ptr<Span> span = tracer_.begin(thread, time);
  if (!span) return nullptr;

  span->opcode = asked.opcode;
  control::TraceEntry& entry = span->entry;
  if (handle != nullptr && handle->job_known) entry.job = raw(handle->requester.job);
  entry.handle = asked.handle;
  entry.offset = asked.offset;
  entry.length = asked.length;
  entry.flags = asked.flags;
  entry.mode = asked.mode;

  if (!asked.name.empty()) {
    write_path(inode, asked.name, span->path);
  } else {
    entry.inode = raw(inode);
    if (const KernelPlaces::Place* place = place_of(inode, handle, thread)) {
      write_path(place->first, place->second, span->path);
    } else if (kernel_.places.append_path(inode, span->path) && span->path.empty()) {
      span->path = "/";
    }
  }
  if (asked.to_node != 0) {
    write_path(kernel_.notifier.inode_of(asked.to_node), asked.to, span->to);
  } else if (!asked.to.empty()) {
    span->to = asked.to;
  }
  return span;
}

void Filesystem::end_span(std::unique_ptr<Span> span) {
  control::TraceEntry& entry = span->entry;
  if (span->opcode == FUSE_OPEN || span->opcode == FUSE_CREATE) {
    if (const Handle* handle = find_handle(entry.handle)) {
      entry.size = handle->file->size();
      tracer_.note_use({handle->file->id(), entry.handle, {entry.thread, entry.uid}});
    }
  }
  tracer_.end(std::move(span));
}

const Handle* Filesystem::find_handle(uint64_t number) const {
  if (number == 0) return nullptr;
  const auto found = handles_.find(number);
  return found == handles_.end() ? nullptr : found->second.get();
}

// The kernel names no file in a request. But it has just looked the name up, or else the file is
// open. Another user's name for it may be one that this user cannot see.
const KernelPlaces::Place* Filesystem::place_of(InodeId file, const Handle* handle,
                                                JobFinder::Thread thread) {
  if (handle == nullptr) {
    if (const KernelPlaces::Place* place = sightings_.place_of(file, thread, is_traced())) {
      return place;
    }
    const Tracer::Use* use = tracer_.last_use(file);
    if (use != nullptr && use->thread.uid == thread.uid) handle = find_handle(use->handle);
  }
  return handle == nullptr || handle->opened_as.second.empty() ? nullptr : &handle->opened_as;
}

void Filesystem::write_path(InodeId directory, std::string_view name, std::string& path) const {
  if (!kernel_.places.append_path(directory, path)) return;
  path += '/';
  path += name;
}

}  // namespace weft::fuse
