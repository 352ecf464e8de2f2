#include "client/fuse/connection.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>

#include "client/fuse/operation_names.h"
#include "common/metrics/sheet.h"
#include "common/runtime/log.h"

namespace weft::fuse {
namespace {

constexpr size_t write_header_size = sizeof(fuse_in_header) + sizeof(fuse_write_in);
constexpr size_t request_size = write_header_size + Buffer::capacity;
constexpr int requests_per_turn = 16;
constexpr int requests_per_drain = 4096;
constexpr Duration stall_check_interval = 500ms;

// Reads ahead and closes are background requests. A close that waited here would keep its locks.
constexpr unsigned max_background = 1024;

// FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, in the second word of flags.
constexpr uint32_t allow_mmap_flag = 1U << 4;

bool offers_uncached_mappings(const fuse_buf& request) {
  const auto* header = static_cast<const fuse_in_header*>(request.mem);
  const auto* hello = reinterpret_cast<const fuse_init_in*>(header + 1);
  return header->opcode == FUSE_INIT && (hello->flags & FUSE_INIT_EXT) != 0 &&
         (hello->flags2 & allow_mmap_flag) != 0;
}

// After these, others have work for the core.
bool is_bulk(uint32_t opcode) { return opcode == FUSE_READ || opcode == FUSE_WRITE; }

// Copies a callback's argument as the type that the operation takes.
template <class To, class From>
To own(const Notifier& notifier, From argument) {
  if constexpr (std::is_same_v<To, InodeId>) {
    return notifier.inode_of(argument);
  } else if constexpr (std::is_pointer_v<From> && !std::is_same_v<To, std::string>) {
    return argument == nullptr ? To{} : *argument;
  } else {
    return To(std::move(argument));
  }
}

// libfuse explains its failures only in its log.
std::string& libfuse_complaint() {
  thread_local std::string complaint = "libfuse gives no reason";
  return complaint;
}

[[gnu::format(printf, 2, 0)]] void log_for_libfuse(fuse_log_level /*level*/, const char* format,
                                                   va_list arguments) {
  std::array<char, 512> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  std::string& complaint = libfuse_complaint() = line.data();
  if (complaint.ends_with('\n')) complaint.pop_back();
  log::warning("{}", complaint);
}

std::string escape_option(std::string_view value) {
  std::string escaped;
  for (const char c : value) {
    if (c == ',' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace

struct Connection::Operations {
  static Connection& of(fuse_req_t request) {
    return *static_cast<Connection*>(fuse_req_userdata(request));
  }

  template <class... Parameters>
  static Task<> run(Task<Status> (Filesystem::*operation)(Request&, Parameters...),
                    fuse_req_t raw_request, std::type_identity_t<Parameters>... arguments) {
    Connection& self = of(raw_request);
    Filesystem& filesystem = self.filesystem_;
    std::unique_ptr<Span> span;
    if (filesystem.is_traced()) span = filesystem.begin_span(self.message_, self.arrived_at_);
    Request request(raw_request, filesystem.squashes_root(), span.get());
    self.requests_.push_back(request);
    if (!self.watching_) spawn(self.watch_stalled());
    metrics::Meter& meter = self.meters_.of(self.opcode_, operation_name(self.opcode_));
    const Instant began = meter.begin(self.arrived_at_);
    const bool bulk = is_bulk(self.opcode_);
    const Status status = co_await (filesystem.*operation)(request, std::move(arguments)...);
    meter.end(began, request.finish(status));
    if (!bulk) self.spin_.start(now());
    if (span) filesystem.end_span(std::move(span));
  }

  template <class... Parameters, class... Arguments>
  static void start(Task<Status> (Filesystem::*operation)(Request&, Parameters...),
                    fuse_req_t request, Arguments... arguments) {
    spawn(run(operation, request,
              own<Parameters>(of(request).kernel_.notifier, std::move(arguments))...));
  }

  // Converts to the callback whose arguments match the operation's, one for one.
  template <auto operation>
  static constexpr auto to =
      [](fuse_req_t request, auto... arguments) { start(operation, request, arguments...); };

  static void write(fuse_req_t request, fuse_ino_t inode, const char* data, size_t size,
                    off_t offset, fuse_file_info* info) {
    const Connection& self = of(request);
    client::Bytes bytes{.view = {data, size}, .owner = self.buffer_, .buffer = self.buffer_};
    if (!self.buffer_) bytes.owner = self.spare_;
    start(&Filesystem::write, request, inode, std::move(bytes), offset, info);
  }

  static void setxattr(fuse_req_t request, fuse_ino_t inode, const char* name, const char* value,
                       size_t size, int flags) {
    start(&Filesystem::setxattr, request, inode, name, std::string(value, size), flags);
  }

  static void ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void* /*argument*/,
                    fuse_file_info* info, unsigned /*flags*/, const void* input, size_t size,
                    size_t /*room*/) {
    start(&Filesystem::ioctl, request, inode, command, info,
          std::string(static_cast<const char*>(input), size));
  }

  static void forget(fuse_req_t request, size_t count, fuse_forget_data* inodes) {
    KernelCaches& kernel = of(request).kernel_;
    for (const auto& inode : std::span(inodes, count)) {
      kernel.places.forget(InodeId{inode.ino}, inode.nlookup);
      kernel.pages.forget(InodeId{inode.ino});
    }
    fuse_reply_none(request);
  }

  static fuse_lowlevel_ops table() {
    fuse_lowlevel_ops table{};
    table.init = [](void* self, fuse_conn_info* connection) {
      static_cast<Connection*>(self)->negotiate(*connection);
    };
    table.forget = [](fuse_req_t request, fuse_ino_t inode, uint64_t lookups) {
      fuse_forget_data one{.ino = inode, .nlookup = lookups};
      forget(request, 1, &one);
    };
    table.forget_multi = forget;
    table.lookup = to<&Filesystem::lookup>;
    table.mknod = to<&Filesystem::mknod>;
    table.mkdir = to<&Filesystem::mkdir>;
    table.symlink = to<&Filesystem::symlink>;
    table.link = to<&Filesystem::link>;
    table.unlink = to<&Filesystem::unlink>;
    table.rmdir = to<&Filesystem::rmdir>;
    table.rename = to<&Filesystem::rename>;
    table.opendir = to<&Filesystem::opendir>;
    table.readdir = to<&Filesystem::readdir>;
    table.fsyncdir = to<&Filesystem::fsyncdir>;
    table.releasedir = to<&Filesystem::release>;
    table.getattr = to<&Filesystem::getattr>;
    table.setattr = to<&Filesystem::setattr>;
    table.readlink = to<&Filesystem::readlink>;
    table.statfs = to<&Filesystem::statfs>;
    table.getxattr = to<&Filesystem::getxattr>;
    table.listxattr = to<&Filesystem::listxattr>;
    table.setxattr = setxattr;
    table.removexattr = to<&Filesystem::removexattr>;
    table.create = to<&Filesystem::create>;
    table.open = to<&Filesystem::open>;
    table.read = to<&Filesystem::read>;
    table.write = write;
    table.flush = to<&Filesystem::flush>;
    table.fsync = to<&Filesystem::fsync>;
    table.release = to<&Filesystem::release>;
    table.fallocate = to<&Filesystem::fallocate>;
    table.lseek = to<&Filesystem::lseek>;
    table.ioctl = ioctl;
    table.getlk = to<&Filesystem::getlk>;
    table.setlk = to<&Filesystem::setlk>;
    table.flock = to<&Filesystem::flock>;
    return table;
  }
};

Connection::~Connection() {
  loop_.remove(*this);
  kernel_.notifier.connect(nullptr, false);
  if (mounted_) fuse_session_unmount(session_);
  if (session_ != nullptr) fuse_session_destroy(session_);
}

Status Connection::mount(const std::string& path, const std::string& source, bool read_only) {
  fuse_set_log_func(log_for_libfuse);
  std::string program = "weft";
  std::string options = "-odefault_permissions,subtype=weft,fsname=" + escape_option(source);
  if (::geteuid() == 0) options += ",allow_other";
  if (read_only) options += ",ro";
  std::array words{program.data(), options.data()};
  fuse_args arguments{.argc = words.size(), .argv = words.data(), .allocated = 0};
  const fuse_lowlevel_ops table = Operations::table();
  session_ = fuse_session_new(&arguments, &table, sizeof table, this);
  fuse_opt_free_args(&arguments);

  mounted_ = session_ != nullptr && fuse_session_mount(session_, path.c_str()) == 0;
  if (!mounted_) return fail(EIO, "cannot mount {}: {}", path, libfuse_complaint());
  const int fd = fuse_session_fd(session_);
  if (::fcntl(fd, F_SETFL, O_NONBLOCK) != 0) return fail_errno("cannot set up /dev/fuse");
  WEFT_TRY(extend_greeting(fd));
  return loop_.add(*this, {fd});
}

// libfuse before 3.17 cannot ask for parallel lookups, or for shared mappings of uncached files, so
// we add those to its reply.
Status Connection::extend_greeting([[maybe_unused]] int fd) {
#ifndef FUSE_CAP_DIRECT_IO_ALLOW_MMAP
  static constexpr fuse_custom_io calls{
      .writev =
          [](int device, iovec* parts, int count, void* context) {
            auto& self = *static_cast<Connection*>(context);
            // Other threads write too, but only after the greeting, and must leave the flag alone.
            if (self.greeting_ && std::exchange(self.greeting_, false) && count == 2 &&
                parts[1].iov_len == sizeof(fuse_init_out)) {
              auto& reply = *static_cast<fuse_init_out*>(parts[1].iov_base);
              reply.flags |= FUSE_PARALLEL_DIROPS;
              if (self.kernel_.maps_uncached_files) {
                reply.flags |= FUSE_INIT_EXT;
                reply.flags2 |= allow_mmap_flag;
              }
            }
            return ::writev(device, parts, count);
          },
      .read = [](int device, void* into, size_t size,
                 void* /*context*/) { return ::read(device, into, size); }};
  if (fuse_session_custom_io(session_, &calls, fd) != 0) {
    return fail(EIO, "cannot set up /dev/fuse: {}", libfuse_complaint());
  }
#endif
  return {};
}

void Connection::negotiate(fuse_conn_info& connection) {
  // Truncating and dropping setuid stay with the kernel. Versions, not mtimes, invalidate pages.
  connection.want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV |
                       FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
  connection.want |= connection.capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK |
                                           FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_PARALLEL_DIROPS);
#ifdef FUSE_CAP_DIRECT_IO_ALLOW_MMAP
  connection.want |= connection.capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
#endif
#ifdef FUSE_CAP_OVER_IO_URING
  // Or FUSE_URING_ENABLE in the environment would have libfuse call us on threads of its own.
  connection.want &= ~FUSE_CAP_OVER_IO_URING;
#endif
  connection.max_write = Buffer::capacity;
  connection.max_background = connection.congestion_threshold = max_background;
  kernel_.notifier.connect(session_, (connection.capable & FUSE_CAP_EXPIRE_ONLY) != 0);
  ready_ = greeting_ = true;
  changed_.wake_all();
}

Task<Status> Connection::ready() {
  while (!ready_ && !ended_) co_await changed_.wait();
  if (ended_) co_return fail(EIO, "the kernel ended the mount: {}", libfuse_complaint());
  co_return {};
}

Task<> Connection::ended() {
  while (!ended_) co_await changed_.wait();
}

void Connection::end() {
  ended_ = true;
  changed_.wake_all();
}

void Connection::close() {
  gone_ = true;
  loop_.remove(*this);
}

// The kernel lets no process die while we have its request, however long a server is away.
Task<> Connection::watch_stalled() {
  watching_ = true;
  while (!requests_.alone()) {
    co_await sleep_for(stall_check_interval);
    for (Link* link = &requests_.front(); link != &requests_; link = &link->front()) {
      static_cast<Request*>(link)->release_if_killed();
    }
  }
  watching_ = false;
}

void Connection::write_figures(metrics::Sheet& sheet) const {
  sheet.add(metrics::operations, meters_);
}

bool Connection::poll() {
  int handled = 0;
  while (handled < requests_per_turn && receive()) ++handled;
  return handled > 0;
}

Duration Connection::may_sleep() {
  const Instant time = now();
  if (!spin_.is_on(time)) return Duration::max();
  if (spin_.may_yield(time)) {
    ::sched_yield();
    spin_.note_yield(time, now());
  }
  return 0ns;
}

void Connection::drain() {
  for (int handled = 0; handled < requests_per_drain && receive();) ++handled;
}

bool Connection::receive() {
  if (gone_ || !mounted_) return false;
  // A write that is still being handled, or that became a run, has kept the last one.
  if (buffer_.use_count() != 1) buffer_ = targets_.take_spare_buffer();
  if (!buffer_ && spare_.use_count() != 1) {
    spare_ = std::make_shared_for_overwrite<char[]>(request_size);  // NOLINT(*-avoid-c-arrays)
  }
  char* memory = buffer_ ? buffer_->data() - write_header_size : spare_.get();

  const ssize_t size = ::read(fuse_session_fd(session_), memory, request_size);
  if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT)) return errno != EAGAIN;
  if (size > 0) {
    const fuse_buf request{.size = static_cast<size_t>(size), .mem = memory};
    if (!ready_) kernel_.maps_uncached_files = offers_uncached_mappings(request);
    const uint32_t opcode = static_cast<const fuse_in_header*>(request.mem)->opcode;
    message_ = {memory, request.size};
    opcode_ = opcode;
    arrived_at_ = now();
    spin_.note_request(arrived_at_);
    fuse_session_process_buf(session_, &request);
    if (is_bulk(opcode)) {
      spin_.skip();
    } else {
      spin_.start(now());
    }
    if (fuse_session_exited(session_) == 0) return true;
  } else if (errno != ENODEV) {
    log::error("{}", fail_errno("cannot read /dev/fuse").error().cause);
  }
  gone_ = true;
  end();
  return true;
}

}  // namespace weft::fuse
