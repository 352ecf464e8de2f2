#pragma once

#include <memory>

#include "client/fuse/filesystem.h"
#include "client/fuse/spin.h"
#include "common/runtime/event_loop.h"

namespace weft::fuse {

// The mount and its descriptor. Requests are read on the reactor's own thread, straight into
// transfer buffers, so a large write reaches the network without another copy or hand-off.
class Connection final : Poller {
 public:
  Connection(EventLoop& loop, client::Targets& targets, KernelCaches& kernel,
             Filesystem& filesystem)
      : loop_(loop), targets_(targets), kernel_(kernel), filesystem_(filesystem) {}

  // Unmounts. No request may be unanswered by then.
  ~Connection() override;

  Status mount(const std::string& path, const std::string& source, bool read_only);

  // Returns once the kernel has said hello, or has gone.
  Task<Status> ready();
  Task<> ended();
  void end();

  // Stops reading requests.
  void close();

  // Handles the requests that the kernel has queued.
  void drain();

 private:
  struct Operations;

  bool poll() override;
  Duration may_sleep() override;
  bool receive();
  Task<> watch_stalled();
  void negotiate(fuse_conn_info& connection);
  Status extend_greeting(int fd);
  void write_figures(metrics::Sheet& sheet) const;

  EventLoop& loop_;
  client::Targets& targets_;
  KernelCaches& kernel_;
  Filesystem& filesystem_;
  fuse_session* session_ = nullptr;
  bool mounted_ = false;
  bool ready_ = false;
  bool greeting_ = false;  // The next reply is the one to the kernel's hello.
  bool ended_ = false;
  bool gone_ = false;  // The kernel has let go of the descriptor.
  WaitQueue changed_;
  Link requests_;
  bool watching_ = false;
  Spin spin_;

  // Of the request that libfuse is handing over.
  std::string_view message_;
  uint32_t opcode_ = 0;
  Instant arrived_at_;

  metrics::Meters meters_;
  metrics::Source figures_{std::bind_front(&Connection::write_figures, this)};

  // Where the next request is read: a transfer buffer, or plain memory while those are scarce.
  BufferRef buffer_;
  std::shared_ptr<char[]> spare_;  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace weft::fuse
