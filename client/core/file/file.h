#pragma once

#include "client/core/file/hold.h"
#include "client/core/file/read_ahead.h"
#include "client/core/file/spending.h"
#include "client/core/file/write_behind.h"
#include "client/core/names/attributes.h"
#include "common/posix/lock_set.h"
#include "common/proto/control.pb.h"
#include "common/proto/migration.pb.h"

namespace weft::client {

struct Client;

// An inode that is open on this client, however many times. Whoever calls a coroutine of it keeps
// a reference until that ends, and whoever writes publishes before dropping theirs.
class File : public std::enable_shared_from_this<File>, Pinned {
 public:
  File(Client& client, InodeRef inode);
  ~File();

  [[nodiscard]] InodeId id() const { return InodeId{inode_->id()}; }
  [[nodiscard]] const InodeRef& inode() const { return inode_; }
  [[nodiscard]] uint64_t size() const { return std::max(inode_->size(), unpublished_.end); }
  Hold& hold() { return hold_; }
  Spending& spending() { return spending_; }
  LockSet& locks() { return locks_; }

  // For the reads and writes from now on: a job, or `background_work`.
  void work_for(Requester requester) {
    read_ahead_.work_for(requester);
    write_behind_.work_for(requester);
  }

  // file.cc: what is known of the file.
  void observe(const pb::Inode& inode);
  [[nodiscard]] Attributes overlay(Attributes attributes) const;
  Task<Status> refresh();
  void release_buffers();
  Task<> tend();
  void session_lost();
  void roll_back(const pb::ReclaimReply::Loss& loss);

  // file_read.cc
  Task<Result<std::vector<Bytes>>> read(uint64_t offset, uint64_t length, ReadPattern& pattern);
  void prefetch();
  Task<Result<pb::WarmProgress>> warm(pb::WarmStep step);
  void skip_cache();  // For as long as the file is open on this client.
  Task<Result<uint64_t>> seek(uint64_t offset, bool to_hole);

  // file_write.cc. Without an offset, a write goes to the end of the file, across all nodes.
  Task<Result<size_t>> write(std::optional<uint64_t> offset, Bytes bytes);
  Task<Status> allocate(uint64_t offset, uint64_t length, bool zero, bool keep_size);
  Task<Status> give_up_writing(uint64_t token, bool for_seal);

  // file_reshape.cc
  Task<Status> truncate(pb::SetAttributesRequest request);
  Task<Status> set_layout(pb::SetLayoutRequest request);
  Task<Status> finish_migration(pb::FinishMigrationRequest request);

  // file_publish.cc. Both report a write that has failed, until the last writer has closed.
  Task<Status> publish() { return await_publish(false); }
  Task<Status> sync() { return await_publish(true); }
  [[nodiscard]] Status health() const;
  void add_writer() { ++writers_; }
  void remove_writer();
  [[nodiscard]] bool is_being_written() const { return writers_ > 0 || unpublished_.count > 0; }

  // tier.cc: returns once the file is not released. Callers share one wait.
  Task<Status> fetch();

  // file_grant.cc: for those who move the file's bytes themselves. A receipt is not trusted.
  Task<Result<pb::Grant>> grant_reading();
  Task<Result<pb::Grant>> grant_writing(pb::WritePlan plan);
  Task<Status> publish_receipt(pb::Receipt receipt);

 private:
  // Writes that other nodes cannot see yet.
  struct Unpublished {
    uint64_t count = 0;
    uint64_t end = 0;
    uint64_t admitted = 0;  // What Spending had admitted, up to the last of them.
    pb::Time time;
    std::optional<std::string> inline_data;
    bool striped = false;  // The content has left the inode.
  };

  struct Fetching {
    std::optional<Status> outcome;
    WaitQueue ended;
  };

  [[nodiscard]] const std::string* inline_content() const;
  Task<Result<std::vector<Bytes>>> read_once(uint64_t offset, uint64_t length,
                                             ReadPattern::Forecast forecast, ReadPattern& pattern);
  [[nodiscard]] DataCache* data_cache() const;
  Task<Result<pb::WarmProgress>> warm_once(pb::WarmStep step);
  Task<Result<uint64_t>> seek_once(uint64_t offset, bool to_hole);
  template <class Value, class Attempt>
  Task<Result<Value>> until_current(Attempt attempt);

  Task<Status> bring_back();

  Task<Result<Mutex::Permit>> begin_write(Hold::Mode mode);
  Task<Status> prepare_to_write(Hold::Mode mode, bool keeps_bytes = false);
  std::string& edit_inline_content();
  Task<Status> leave_inode();
  void note_write(uint64_t end);

  template <class Request>
  Task<Status> change_content(method::Mutation<Request> method, Request request);
  template <class Request>
  Task<Status> change_alone(method::Mutation<Request> method, Request request,
                            bool keeps_bytes = false);

  void clear_failure();
  Task<Status> await_publish(bool durable);
  Task<Status> publish_in_turn(bool durable);
  Task<> note_lost_write();
  Task<Status> sync_targets(Marks& unsynced, Marks& synced);
  void describe(const Unpublished& written, WriteBehind::Receipt receipt,
                pb::PublishRequest::Written& message) const;
  Task<Status> tell_shard(pb::PublishRequest request);
  void end_publish(const Unpublished& written, const Status& sent);

  [[nodiscard]] pb::Grant grant(uint64_t size, bool writing) const;
  Task<Status> check_receipt(const pb::Receipt& receipt);
  Task<Status> take_receipt(const pb::Receipt& receipt);

  Client& client_;
  InodeRef inode_;
  Hold hold_;
  LockSet locks_;
  WriteBehind write_behind_;
  ReadAhead read_ahead_;
  Spending spending_{client_, id()};
  Unpublished unpublished_;
  std::shared_ptr<Fetching> fetching_;
  std::optional<Error> failure_;
  uint64_t first_lost_ = UINT64_MAX;  // While there is a failure, no size past this is published.
  bool written_ = false;
  bool skips_cache_ = false;
  int writers_ = 0;
  bool tending_ = false;
  uint64_t own_data_version_ = 0;  // What our change in flight will make it, if nobody else writes.
  Mutex writing_;                  // Held for each write, and to keep writes out.
  Mutex publishing_;
};

using FileRef = std::shared_ptr<File>;

}  // namespace weft::client
