#include "tools/trace/recorder.h"

#include <poll.h>

#include "common/posix/write.h"
#include "common/runtime/units.h"

namespace weft::trace {
namespace {

// Small enough to stay in the processor's cache.
constexpr size_t write_size = 64 * kib;

// After a failure it takes more lines, and writes none.
class Lines {
 public:
  explicit Lines(int output) : output_(output) {}

  void add(const Record& record) {
    append_json_line(record, text_);
    text_ += '\n';
    if (text_.size() >= write_size) flush();
  }

  void add_dropped(uint64_t count) { text_ += dropped_line(count) + '\n'; }

  void flush() {
    if (status_) status_ = write_all(output_, text_, "cannot write the trace");
    text_.clear();
  }

  [[nodiscard]] const Status& status() const { return status_; }

 private:
  int output_;
  std::string text_;
  Status status_;
};

// What writing the trace adds to it, and would go on adding. The mount may know our thread by
// another pid namespace's number, so that is taken from the writes.
class Echo {
 public:
  explicit Echo(std::optional<uint64_t> inode) : inode_(inode) {}

  bool includes(const Record& record) {
    if (record.inode != inode_) {
      return writer_ != 0 && record.thread == writer_ && record.kind == Record::Kind::call;
    }
    if (record.kind == Record::Kind::operation && record.op == "write") writer_ = record.thread;
    return true;
  }

 private:
  std::optional<uint64_t> inode_;
  uint32_t writer_ = 0;
};

// False if the output has lost its reader, which an idle mount would give no write to find out.
bool pause(int output) {
  pollfd watched{.fd = output};
  return ::poll(&watched, 1, Tap::interval / 1ms) <= 0;
}

}  // namespace

Result<Tally> record_lines(Tap& tap, int output, std::optional<uint64_t> output_inode,
                           const Limits& limits) {
  const Instant began = std::chrono::steady_clock::now();
  Echo echo(output_inode);
  Lines lines(output);
  Tally tally;
  const Tap::Visitor add = [&](const Record& record) {
    if (echo.includes(record) || tally.records == limits.records) return;
    ++tally.records;
    lines.add(record);
  };

  for (bool last = false; !last && pause(output);) {
    // Decided before the read, which then has all that ended before the stop.
    last = limits.stopped() ||
           (limits.time && std::chrono::steady_clock::now() - began >= *limits.time);
    const Result<uint64_t> dropped = tap.read(add);
    if (dropped && *dropped > 0) {
      tally.dropped += *dropped;
      lines.add_dropped(*dropped);
    }
    lines.flush();
    if (lines.status().failed_with(EPIPE)) break;
    WEFT_TRY(lines.status());
    if (dropped.failed_with(ENODEV)) break;
    WEFT_TRY(dropped);
    last |= tally.records == limits.records;
  }
  return tally;
}

}  // namespace weft::trace
