#pragma once

#include <future>
#include <map>

#include "client/api/open_file.h"
#include "client/api/plan.h"
#include "client/api/queue.h"
#include "common/proto/storage.pb.h"

namespace weft::api {

struct RegisteredBuffer {
  std::shared_ptr<Memory> memory;
  uint64_t size = 0;
  bool source_only = false;
};

// The buffer is busy for as long as a request has one of these.
using BufferUse = std::shared_ptr<const RegisteredBuffer>;

struct Request {
  uint64_t tag = 0;
  Ranges ranges;
  BufferUse buffer;
  uint64_t place = 0;
};

// Whether a new grant could mend it: the file was truncated, or the giver has a new session.
inline bool is_outdated(const Status& status) {
  return status.failed_with(ESTALE) || status.failed_with(EKEYEXPIRED);
}

// A batch's reads or writes of one file, which share a grant, and how far each has come. A read
// ends with its last transfer, and the writes end together once they are published.
class Job : Pinned {
 public:
  Job(FileRef file, Direction direction, std::shared_ptr<Queue> queue)
      : file_(std::move(file)), direction_(direction), queue_(std::move(queue)) {}
  ~Job();

  void add(Request request);

  [[nodiscard]] const FileRef& file() const { return file_; }  // Null once finished.
  [[nodiscard]] Direction direction() const { return direction_; }
  [[nodiscard]] bool finished() const { return unfinished_ == 0; }
  [[nodiscard]] pb::WritePlan write_plan() const;

  // The rest is for the engine's thread.

  // What the requests still need, when no transfer of theirs is under way.
  std::vector<Demand> begin();

  // Forgets how far they have come, for a new grant.
  void rewind();

  // Not if all that it is for have failed.
  [[nodiscard]] bool needs(const Transfer& transfer) const;
  void note(const Transfer& transfer, const Status& status);
  void note(const pb::WriteReply& reply);

  // What the writes have done since the last call, in parts that a client takes. Only the last
  // part makes the file grow.
  std::vector<pb::Receipt> take_receipts();

  // Finishes what is left, with this failure unless it has its own.
  void finish(const Status& status);

  Result<pb::Grant> grant;
  Instant started;
  uint64_t serial = 0;  // Lets a target know a write that is sent again under the same grant.
  std::map<NodeId, Error> silent;  // Servers that have outlasted the deadline during this job.
  std::shared_future<Status> publication;  // While the writes are being published.

 private:
  struct Progress {
    Request request;
    uint64_t length = 0;
    uint64_t done = 0;                     // The transfers of its first so many bytes have ended.
    std::map<uint64_t, uint64_t> ahead{};  // The start and end of each later stretch that has.
    Status status;

    [[nodiscard]] bool finished() const { return !request.buffer; }
    void advance(uint64_t start, uint64_t end);
    void rewind();
  };

  void finish(Progress& progress);
  [[nodiscard]] bool complete(Progress& progress);

  FileRef file_;
  Direction direction_;
  std::shared_ptr<Queue> queue_;
  std::vector<Progress> requests_;
  size_t unfinished_ = 0;
  pb::Receipt receipt_;
};

}  // namespace weft::api
