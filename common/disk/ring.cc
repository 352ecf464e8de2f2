#include "common/disk/ring.h"

#include <fcntl.h>

#include <liburing.h>

namespace weft {
namespace {

// No more than this are in flight, so neither of the ring's queues can overflow.
constexpr unsigned queue_depth = 256;

// Even for a regular file, io_uring can pass on a busy drive's EAGAIN, which read(2) never would.
constexpr int max_refusals = 100;
constexpr Duration refusal_pause = 10ms;

void prepare(io_uring_sqe* entry, const Ring::Request& request, const RingTables& tables) {
  const auto allocate = [&](int mode) {
    io_uring_prep_fallocate(entry, request.fd, mode, static_cast<off_t>(request.offset),
                            static_cast<off_t>(request.length));
  };
  const auto transfer = [&](int plain, int registered) {
    const auto slot = tables.slot_of({request.memory, request.length});
    io_uring_prep_rw(slot ? registered : plain, entry, request.fd, request.memory,
                     static_cast<unsigned>(request.length), request.offset);
    entry->buf_index = slot.value_or(0);
  };
  switch (request.call) {
    case Ring::Call::read:
      return transfer(IORING_OP_READ, IORING_OP_READ_FIXED);
    case Ring::Call::write:
      return transfer(IORING_OP_WRITE, IORING_OP_WRITE_FIXED);
    case Ring::Call::sync_data:
      return io_uring_prep_fsync(entry, request.fd, IORING_FSYNC_DATASYNC);
    case Ring::Call::reserve:
      return allocate(0);
    case Ring::Call::punch:
      return allocate(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
  }
}

}  // namespace

// A request from its queueing to its completion. It cannot die before the kernel is done with it.
class Ring::Operation : weft::Pinned {
 public:
  Operation(Ring& owner, const Request& request) : owner_(owner) {
    io_uring_sqe* entry = io_uring_get_sqe(owner.ring_.get());
    WEFT_ASSERT(entry != nullptr);
    prepare(entry, request, owner.tables_);
    if (const auto slot = owner.tables_.slot_of(request.fd)) {
      entry->fd = static_cast<int>(*slot);
      entry->flags |= IOSQE_FIXED_FILE;
    }
    if (owner.hands_off_changes_ && request.call != Call::read) entry->flags |= IOSQE_ASYNC;
    io_uring_sqe_set_data(entry, this);
  }

  ~Operation() {
    while (!done_) {
      io_uring_submit_and_wait(owner_.ring_.get(), 1);
      owner_.poll();
    }
  }

  void complete(int result) {
    result_ = result;
    done_ = true;
    completed_.wake_all();
  }

  Waiter wait() { return completed_.wait(); }
  [[nodiscard]] int result() const { return result_; }

 private:
  Ring& owner_;
  WaitQueue completed_;
  int result_ = 0;
  bool done_ = false;
};

Result<std::unique_ptr<Ring>> Ring::create(EventLoop& loop) {
  auto queues = std::make_unique<io_uring>();
  // Completions need not interrupt the loop (Linux 5.19). They then wait for it to enter the
  // kernel, which on RDMA a busy one may not. So they raise a flag, on which io_uring_peek_cqe()
  // enters.
  int code = -io_uring_queue_init(queue_depth, queues.get(),
                                  IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG);
  if (code == EINVAL) code = -io_uring_queue_init(queue_depth, queues.get(), 0);
  if (code == ENOMEM) {
    return fail(code,
                "no memory for io_uring; before Linux 5.12 it counts as locked memory, so raise "
                R"(that limit with "ulimit -l" or LimitMEMLOCK=infinity)");
  }
  if (code == EPERM || code == EACCES || code == ENOSYS) {
    return fail(code,
                "a storage server needs io_uring, which is forbidden here; set the sysctl "
                "kernel.io_uring_disabled to 0, or allow io_uring in the container's seccomp "
                "profile (Docker: --security-opt seccomp=unconfined)");
  }
  if (code != 0) {
    errno = code;
    return fail_errno("cannot set up io_uring");
  }
  std::unique_ptr<Ring> ring(new Ring(loop, std::move(queues)));
  // This feature came with plain reads and writes, and with fallocate.
  if ((ring->ring_->features & IORING_FEAT_RW_CUR_POS) == 0) {
    return fail(ENOSYS, "this kernel's io_uring is too old; use Linux 5.6 or later");
  }
  WEFT_TRY(loop.add(*ring, {ring->ring_->ring_fd}));
  return ring;
}

Ring::Ring(EventLoop& loop, std::unique_ptr<io_uring> ring)
    : loop_(loop), ring_(std::move(ring)), slots_(queue_depth) {}

Ring::~Ring() {
  loop_.remove(*this);
  io_uring_queue_exit(ring_.get());
}

Task<int> Ring::run(Request request) {
  const Semaphore::Permit slot = co_await slots_.acquire();
  for (int refusals = 0;;) {
    Operation operation(*this, request);
    co_await operation.wait();
    if (operation.result() == -EAGAIN && ++refusals < max_refusals) {
      co_await sleep_for(refusal_pause);
    } else if (operation.result() != -EINTR) {
      co_return operation.result();
    }
  }
}

bool Ring::poll() {
  bool any = false;
  io_uring_cqe* completion = nullptr;
  while (io_uring_peek_cqe(ring_.get(), &completion) == 0) {
    static_cast<Operation*>(io_uring_cqe_get_data(completion))->complete(completion->res);
    io_uring_cqe_seen(ring_.get(), completion);
    any = true;
  }
  return any;
}

void Ring::flush() {
  // What the kernel has no memory for stays queued, and may_sleep() brings us back to it.
  if (io_uring_sq_ready(ring_.get()) > 0) io_uring_submit(ring_.get());
}

Duration Ring::may_sleep() {
  if (io_uring_cq_ready(ring_.get()) > 0) return 0ns;
  return io_uring_sq_ready(ring_.get()) > 0 ? 1ms : Duration::max();
}

}  // namespace weft
