#include "tools/trace/tap.h"

#include "client/fuse/trace/format.h"
#include "common/cluster/ids.h"
#include "tools/paths/control.h"

namespace weft::trace {
namespace {

using control::TraceEntry;
using control::TracePage;

std::string server_of(const TraceEntry& entry) {
  if (entry.target != 0) return "target " + std::to_string(entry.target - 1);
  return name_of(NodeId{entry.server});
}

// The texts are those that follow the entry. The record is the one before.
void fill(const TraceEntry& entry, std::string_view texts, Record& record) {
  record.kind = entry.is_call ? Record::Kind::call : Record::Kind::operation;
  record.time_ns = entry.time_ns;
  record.duration = Duration(entry.duration_ns);
  record.job = JobId{entry.job};
  record.uid = entry.uid;
  record.thread = entry.thread;
  record.op = texts.substr(0, entry.op_size);
  record.path.resize(entry.path_shared);
  record.path += texts.substr(entry.op_size, entry.path_size);
  record.to = texts.substr(entry.op_size + entry.path_size, entry.to_size);
  record.inode = entry.inode;
  record.handle = entry.handle;
  record.offset = entry.offset;
  record.length = entry.length;
  record.bytes = entry.bytes;
  record.size = entry.size;
  record.flags = entry.flags;
  record.mode = entry.mode;
  record.error = entry.error;
  record.server.clear();
  if (entry.server != 0) record.server = server_of(entry);
  Split& split = record.split;
  split.network = Duration(entry.network_ns);
  split.queue = Duration(entry.queue_ns);
  split.disk = Duration(entry.disk_ns);
  split.metadata = Duration(entry.metadata_ns);
  split.client = record.duration - split.network - split.queue - split.disk - split.metadata;
}

Status visit_page(const TracePage& page, Record& record, const Tap::Visitor& visit) {
  const auto malformed = [] { return fail(EBADMSG, "the mount's trace is malformed"); };
  if (page.size > page.bytes.size()) return malformed();
  for (std::string_view left(page.bytes.data(), page.size); !left.empty();) {
    const std::optional<TraceEntry> entry = control::unpack(left);
    if (!entry || entry->path_shared > record.path.size()) return malformed();
    fill(*entry, left, record);
    left.remove_prefix(entry->texts_size());
    visit(record);
  }
  return {};
}

}  // namespace

Result<Tap> Tap::open(const std::string& path, TapOptions options) {
  WEFT_TRY(mount_info_of(path));
  Result<LooseDirectory> opened = LooseDirectory::open(path);
  if (opened.failed_with(ENOTDIR)) opened = LooseDirectory::open(parent_of(path));
  WEFT_ASSIGN(LooseDirectory directory, std::move(opened));

  const control::TraceWish wish{.sample = options.sample, .calls = options.calls};
  if (::ioctl(directory.get(), control::start_trace, &wish) == 0) return Tap(std::move(directory));
  if (errno == EBUSY) {
    return fail(EBUSY, "the mount of {} has all the traces that it allows; end one of them", path);
  }
  if (errno == ENOTTY || errno == EPROTO) {
    return fail(EPROTO, "another version of weft serves {}; mount it again to trace it", path);
  }
  return fail_errno("cannot trace " + path);
}

// It takes the pages that there were at the start, so a busy mount cannot keep it here.
Result<uint64_t> Tap::read(const Visitor& visit) {
  if (has_ended_) return fail(ENODEV, "it was unmounted");
  has_ended_ = directory_.is_unmounted();
  TracePage page;
  Record record;
  uint64_t dropped = 0;
  for (uint32_t left = UINT32_MAX; left > 0; left = std::min(left - 1, page.pages_left)) {
    if (::ioctl(directory_.get(), control::read_trace, &page) != 0) {
      return fail_errno("the mount has stopped answering");
    }
    dropped += page.dropped;
    WEFT_TRY(visit_page(page, record, visit));
  }
  return dropped;
}

}  // namespace weft::trace
