#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "client/core/client.h"
#include "client/core/file/migration.h"
#include "client/fuse/job_finder.h"
#include "client/fuse/kernel_caches.h"
#include "client/fuse/request.h"
#include "client/fuse/sightings.h"
#include "client/fuse/trace/tracer.h"
#include "common/metrics/source.h"
#include "common/proto/control.pb.h"
#include "common/proto/seal.pb.h"
#include "common/proto/tier.pb.h"

namespace weft::fuse {

// One open file description.
struct Handle {
  client::FileRef file;
  bool readable = false;
  bool writable = false;
  bool mappable = false;  // So the kernel may have pages for it.
  bool cached = false;    // Its reads and writes go through those pages.
  client::ReadPattern pattern;
  uint64_t reads_begun = 0;
  std::set<uint64_t> reading;  // By the order in which they began.
  WaitQueue read_ended;
  KernelPlaces::Place opened_as;  // Where the name is known.
  bool may_be_walked = false;     // It was found by that name, and has not been read yet.
  JobFinder::Thread opener;
  Requester requester;  // The opener's user, until its job is known.
  bool job_known = false;

  [[nodiscard]] bool may_map_for_writing() const { return writable && mappable; }

  // For a directory: the page being listed, and the first hash that it covers.
  client::Page page;
  uint64_t page_start = 0;
};

// The FUSE operations, translated for the client core. Each replies itself, or returns the status
// to reply with. Their arguments are copies, because the kernel's die at the first suspension.
class Filesystem : Pinned {
 public:
  Filesystem(client::Client& client, KernelCaches& kernel, JobFinder& jobs, pb::MountInfo info,
             bool read_only)
      : client_(client),
        kernel_(kernel),
        jobs_(jobs),
        info_(std::move(info)),
        read_only_(read_only) {}

  using Info = fuse_file_info;

  [[nodiscard]] bool squashes_root() const { return client_.key.rights().squash_root; }

  // name_operations.cc
  Task<Status> lookup(Request& request, InodeId parent, std::string name);
  Task<Status> mknod(Request& request, InodeId parent, std::string name, mode_t mode, dev_t device);
  Task<Status> mkdir(Request& request, InodeId parent, std::string name, mode_t mode);
  Task<Status> symlink(Request& request, std::string target, InodeId parent, std::string name);
  Task<Status> link(Request& request, InodeId inode, InodeId parent, std::string name);
  Task<Status> unlink(Request& request, InodeId parent, std::string name);
  Task<Status> rmdir(Request& request, InodeId parent, std::string name);
  Task<Status> rename(Request& request, InodeId parent, std::string name, InodeId to_parent,
                      std::string to_name, unsigned flags);

  // directory_operations.cc
  Task<Status> opendir(Request& request, InodeId inode, Info info);
  Task<Status> readdir(Request& request, InodeId inode, size_t room, off_t offset, Info info);
  Task<Status> fsyncdir(Request& request, InodeId inode, int data_only, Info info);

  // attribute_operations.cc
  Task<Status> getattr(Request& request, InodeId inode, Info info);
  Task<Status> setattr(Request& request, InodeId inode, struct stat wanted, int fields, Info info);
  Task<Status> readlink(Request& request, InodeId inode);
  Task<Status> statfs(Request& request, InodeId inode);
  Task<Status> getxattr(Request& request, InodeId inode, std::string name, size_t room);
  Task<Status> listxattr(Request& request, InodeId inode, size_t room);
  Task<Status> setxattr(Request& request, InodeId inode, std::string name, std::string value,
                        int flags);
  Task<Status> removexattr(Request& request, InodeId inode, std::string name);

  // open_operations.cc
  Task<Status> create(Request& request, InodeId parent, std::string name, mode_t mode, Info info);
  Task<Status> open(Request& request, InodeId inode, Info info);
  Task<Status> flush(Request& request, InodeId inode, Info info);
  Task<Status> release(Request& request, InodeId inode, Info info);
  Task<> await_closes(InodeId inode);

  // data_operations.cc
  Task<Status> read(Request& request, InodeId inode, size_t length, off_t offset, Info info);
  Task<Status> write(Request& request, InodeId inode, client::Bytes bytes, off_t offset, Info info);
  Task<Status> fsync(Request& request, InodeId inode, int data_only, Info info);
  Task<Status> fallocate(Request& request, InodeId inode, int mode, off_t offset, off_t length,
                         Info info);
  Task<Status> lseek(Request& request, InodeId inode, off_t offset, int whence, Info info);

  // lock_operations.cc
  Task<Status> getlk(Request& request, InodeId inode, Info info, struct flock range);
  Task<Status> setlk(Request& request, InodeId inode, Info info, struct flock range, int wait);
  Task<Status> flock(Request& request, InodeId inode, Info info, int operation);

  // ioctl_operations.cc
  Task<Status> ioctl(Request& request, InodeId inode, unsigned command, Info info,
                     std::string input);

  // trace_operations.cc. A span is null if no reader wants the request, and ends after the reply.
  [[nodiscard]] bool is_traced() const { return tracer_.is_on(); }
  std::unique_ptr<Span> begin_span(std::string_view message, Instant time);
  void end_span(std::unique_ptr<Span> span);

 private:
  using HandleRef = std::shared_ptr<Handle>;

  // What one thread of the weft program has told us, or is yet to ask.
  struct Conversation {
    InodeId hint_parent{};
    pb::MkdirHint hint;
    std::string last_error;
  };

  [[nodiscard]] HandleRef handle_of(const Info& info) const { return handles_.at(info.fh); }

  // loans.cc. A loan is of an inode's attributes, or of a name, which may lead nowhere.
  fuse_entry_param lend_entry(InodeId parent, const std::string& name,
                              const client::Attributes& attributes);
  double lend_attributes(const client::Attributes& attributes);
  Duration sealed_loan(InodeId id);
  Duration sealed_loan(InodeId parent, const std::string& name, InodeId id);
  void lend_sealed(InodeId parent, const std::string& name, const client::Attributes& attributes,
                   fuse_entry_param& entry);
  bool lend_absence(Request& request, InodeId parent, const std::string& name);

  // attribute_operations.cc
  [[nodiscard]] Result<client::InodeRef> remains_of(InodeId inode, const Error& error) const;
  [[nodiscard]] Result<client::InodeRef> or_remains(InodeId inode,
                                                    Result<client::InodeRef> found) const;

  // name_operations.cc
  Task<Status> make(Request& request, pb::CreateRequest draft);
  Task<Status> rename_and_note(pid_t thread, pb::RenameRequest rename);
  Task<> cover_new_place(KernelPlaces::Place place);

  // open_operations.cc
  [[nodiscard]] bool is_first_pass(const client::File& file, int flags) const;
  HandleRef add_handle(const Request& request, client::FileRef file, Info& info);
  Task<> open_handle(const Request& request, client::FileRef file, Info& info);
  Task<Result<client::FileRef>> open_existing(Request& request, InodeId parent, std::string name,
                                              int flags);
  Task<> close_handle(Info info);

  // data_operations.cc
  Task<> find_job(Handle& handle);
  static bool is_privileged(const pb::Inode& inode);
  Task<Status> drop_privileges(Request& request, const client::File& file);

  // lock_operations.cc
  Task<Status> take_lock(Request& request, client::FileRef file, pb::FileLock lock, bool wait);

  // control_operations.cc
  Task<Result<std::string>> get_control(const Request& request, InodeId inode, std::string name);
  Task<Status> set_control(const Request& request, InodeId inode, std::string name,
                           std::string value);
  Task<Result<pb::PathInfo>> describe(InodeId inode);
  Conversation& conversation_with(pid_t thread);
  void write_figures(metrics::Sheet& sheet) const;

  // quota_operations.cc
  Task<Result<std::string>> get_quota(const Request& request, InodeId inode, std::string name);
  Task<Status> apply_quota(InodeId inode, struct statvfs* volume);

  // ioctl_operations.cc
  Task<Result<pb::Grant>> serve_side_path(Request& request, HandleRef handle, unsigned command,
                                          std::string input);

  // trace_operations.cc
  Status start_trace(Request& request, uint64_t handle, std::string_view input);
  Task<Status> read_trace(Request& request, uint64_t handle);
  [[nodiscard]] const Handle* find_handle(uint64_t number) const;
  const KernelPlaces::Place* place_of(InodeId file, const Handle* handle, JobFinder::Thread thread);
  void write_path(InodeId directory, std::string_view name, std::string& path) const;

  // permissions.cc. `wanted` is of R_OK, W_OK and X_OK, or else this.
  static constexpr uint32_t ownership = 8;
  Task<Status> check_squashed(const Request& request, InodeId inode, uint32_t wanted);
  Task<Status> check_owner(const Request& request, InodeId inode,
                           std::optional<mode_t> mode_alone = std::nullopt);
  Task<Status> check_xattr_change(const Request& request, InodeId inode, std::string name);
  Task<Status> check_removal(const Request& request, InodeId parent, std::string name);

  // seal_operations.cc
  Task<Result<pb::SealProgress>> seal(const Request& request, InodeId directory, pb::SealStep step);

  // migrate_operations.cc
  Task<Result<pb::MigrationProgress>> migrate(const Request& request, Info info,
                                              pb::MigrationStep step);
  Task<> abandon_migration(uint64_t handle);
  Task<Result<pb::MoveReply>> move(const Request& request, HandleRef handle, pb::MoveRequest wish);

  client::Client& client_;
  KernelCaches& kernel_;
  JobFinder& jobs_;
  pb::MountInfo info_;
  bool read_only_;
  std::unordered_map<uint64_t, HandleRef> handles_;
  uint64_t last_handle_ = 0;
  std::map<InodeId, int> mapping_writers_;
  std::map<InodeId, int> closing_;
  WaitQueue closed_;

  // The handle through which each owner of range locks on an inode last took one.
  std::map<std::pair<InodeId, uint64_t>, uint64_t> lock_handles_;
  Sightings sightings_;

  // New files whose attributes could not be lent. Within the same open, the kernel asks for them to
  // check permission, unless it has been given them since.
  struct Create {
    pid_t creator = 0;
    client::Attributes attributes;
  };
  std::map<InodeId, Create> unchecked_creates_;
  std::map<pid_t, Conversation> conversations_;

  struct OpenMigration {
    uint32_t user = 0;
    std::shared_ptr<client::Migration> migration;
  };
  std::map<uint64_t, OpenMigration> migrations_;  // By handle.

  Tracer tracer_{client_.cluster.endpoint(), jobs_};

  uint64_t read_bytes_ = 0;
  uint64_t written_bytes_ = 0;
  metrics::Source figures_{std::bind_front(&Filesystem::write_figures, this)};
};

}  // namespace weft::fuse
