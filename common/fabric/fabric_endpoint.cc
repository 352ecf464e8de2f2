#include "common/fabric/fabric_endpoint.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>

#include <rdma/fi_cm.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

namespace weft {
namespace {

// Both grow when they are full.
constexpr size_t completion_queue_size = 2048;
constexpr size_t address_table_size = 256;

// For a provider that has no descriptor to wait on.
constexpr Duration polling_interval = 1ms;
constexpr int longest_first_wait_ms = 256;

constexpr size_t slots_per_slab = 16;
constexpr size_t slab_size = slots_per_slab * max_message_size;

// Lends a Fid to a call that gives its object through a pointer.
template <class Object>
class Out : Pinned {
 public:
  explicit Out(Fid<Object>& owner) : owner_(owner) {}
  ~Out() { owner_.reset(object_); }
  operator Object**() { return &object_; }  // NOLINT(google-explicit-constructor)

 private:
  Fid<Object>& owner_;
  Object* object_ = nullptr;
};

std::vector<int> descriptors_but_signals(fid_cq& queue) {
  std::array<pollfd, 8> found{};
  fi_wait_pollfd set{.nfds = found.size(), .fd = found.data()};
  if (fi_control(&queue.fid, FI_GETWAIT, &set) != 0) return {};
  std::vector<int> descriptors;
  for (const pollfd& one : std::span(found).first(set.nfds)) {
    struct stat status{};
    if (::fstat(one.fd, &status) == 0 && !S_ISSOCK(status.st_mode)) descriptors.push_back(one.fd);
  }
  return descriptors;
}

}  // namespace

Result<std::unique_ptr<FabricEndpoint>> FabricEndpoint::open(Provider provider,
                                                             const SocketAddress& local,
                                                             Clock& clock) {
  if (provider.traits.rdma) WEFT_TRY(check_locked_memory());
  std::unique_ptr<FabricEndpoint> endpoint(new FabricEndpoint(std::move(provider), clock));
  Status opened = endpoint->open_domain();
  if (opened) opened = endpoint->open_completions();
  if (opened) opened = endpoint->listen(local);
  if (opened) return endpoint;

  // verbs binds the address to find its device, and had found one while the port was left out.
  const bool has_port = local.bytes() != local.without_port().bytes();
  if (opened.failed_with(EADDRINUSE) || (opened.failed_with(ENODATA) && has_port)) {
    return fail(EADDRINUSE, "cannot listen on {}: the port is in use; free it or choose another",
                local.text());
  }
  if (opened.failed_with(EADDRNOTAVAIL)) {
    return fail(EADDRNOTAVAIL, "cannot listen on {}: this machine does not have that address",
                local.text());
  }
  return fail(opened.error());
}

Status FabricEndpoint::check(int code, std::string_view what) const {
  if (code == 0) return {};
  Failure failure = fabric_failure(code, fmt::format("{} cannot {}", provider(), what));
  if (provider_.traits.rdma && code == -FI_ENOMEM) {
    failure.error().cause += "; " + locked_memory_advice();
  }
  return failure;
}

Status FabricEndpoint::open_domain() {
  fi_info* info = (provider_.with_hmem ? provider_.with_hmem : provider_.info).get();
  WEFT_TRY(check(libfabric()->fabric(info->fabric_attr, Out(fabric_), nullptr), "open its fabric"));
  WEFT_TRY(check(fi_domain(fabric_.get(), info, Out(domain_), nullptr), "open its device"));
  fi_av_attr table{.type = FI_AV_TABLE, .count = address_table_size};
  return check(fi_av_open(domain_.get(), &table, Out(addresses_), nullptr),
               "open an address table");
}

Status FabricEndpoint::open_completions() {
  const auto open_with = [this](fi_wait_obj wait) {
    fi_cq_attr queue{.size = completion_queue_size, .format = FI_CQ_FORMAT_MSG, .wait_obj = wait};
    return check(fi_cq_open(domain_.get(), &queue, Out(completions_), nullptr),
                 "open a completion queue");
  };
  if (provider_.traits.wakeup == Wakeup::sockets) {
    WEFT_TRY(open_with(FI_WAIT_POLLFD));
    // The set lists its members only once a blocking read has waited on it, and a read that is
    // preempted can time out before it does.
    for (int wait_ms = 2; wait_descriptors_.empty() && wait_ms <= longest_first_wait_ms;
         wait_ms *= 2) {
      fi_cq_msg_entry none{};
      fi_cq_sread(completions_.get(), &none, 1, nullptr, wait_ms);
      wait_descriptors_ = descriptors_but_signals(*completions_);
    }
    return {};
  }
  if (!open_with(FI_WAIT_FD)) return open_with(FI_WAIT_NONE);
  if (int fd = -1; fi_control(&completions_->fid, FI_GETWAIT, &fd) == 0) wait_descriptors_ = {fd};
  return {};
}

Status FabricEndpoint::listen(const SocketAddress& local) {
  const std::string what = "listen on " + local.text();
  WEFT_TRY(check(fi_endpoint(domain_.get(), provider_.info.get(), Out(endpoint_), nullptr), what));
  WEFT_TRY(check(fi_ep_bind(handle(), &addresses_->fid, 0), what));
  WEFT_TRY(check(fi_ep_bind(handle(), &completions_->fid, FI_TRANSMIT | FI_RECV), what));
  WEFT_TRY(check(fi_enable(handle()), what));

  size_t size = max_address_size;
  address_.resize(size);
  WEFT_TRY(check(fi_getname(&endpoint_->fid, address_.data(), &size), "tell its own address"));
  address_.resize(size);
  return {};
}

uint64_t FabricEndpoint::write_flags() const {
  const bool ordered = (provider_.info->tx_attr->msg_order & FI_ORDER_SAW) != 0;
  return FI_COMPLETION | (ordered ? 0 : FI_DELIVERY_COMPLETE);
}

Result<std::unique_ptr<FabricRegion>> FabricEndpoint::register_memory(std::span<char> memory,
                                                                      uint64_t access) {
  const iovec place{memory.data(), memory.size()};
  return register_place(&place, 0, {.access = access}, memory.data(),
                        fmt::format("register {} KiB of memory", memory.size() / kib));
}

Result<std::unique_ptr<FabricRegion>> FabricEndpoint::register_place(const void* place,
                                                                     uint64_t flags,
                                                                     fi_mr_attr attributes,
                                                                     const char* start,
                                                                     std::string_view what) {
  const fi_domain_attr& domain = *provider_.info->domain_attr;
  // Random, so that a key of an earlier process at this address reaches nothing.
  uint64_t key = (domain.mr_mode & FI_MR_PROV_KEY) != 0 ? 0 : clock_.random() >> 1;
  if (domain.mr_key_size < sizeof key) key &= (uint64_t{1} << (8 * domain.mr_key_size)) - 1;
  attributes.requested_key = key;
  attributes.mr_iov = static_cast<const iovec*>(place);
  attributes.iov_count = 1;

  // A later libfabric has more fields here, and copies them whichever version we asked for.
  const struct {
    fi_mr_attr known;
    std::array<uint64_t, 16> later{};
  } padded{attributes};
  Fid<fid_mr> registration;
  WEFT_TRY(check(fi_mr_regattr(domain_.get(), &padded.known, flags, Out(registration)), what));
  if ((domain.mr_mode & FI_MR_ENDPOINT) != 0) {
    WEFT_TRY(check(fi_mr_bind(registration.get(), &endpoint_->fid, 0), what));
    WEFT_TRY(check(fi_mr_enable(registration.get()), what));
  }
  const bool absolute = (domain.mr_mode & FI_MR_VIRT_ADDR) != 0;
  return std::make_unique<FabricRegion>(std::move(registration), absolute ? nullptr : start);
}

Duration FabricEndpoint::may_sleep() {
  if (wait_descriptors_.empty()) return polling_interval;
  if (provider_.traits.wakeup == Wakeup::sockets) return Duration::max();
  fid* queue = &completions_->fid;
  const int code = fi_trywait(fabric_.get(), &queue, 1);
  if (code == FI_SUCCESS) return Duration::max();
  return code == -FI_EAGAIN ? 0ns : polling_interval;
}

void MessageSlots::Unmap::operator()(char* memory) const { ::munmap(memory, slab_size); }

Result<MessageSlots::Slot> MessageSlots::take() {
  if (free_.empty()) WEFT_TRY(add_slab());
  const Slot slot = free_.back();
  free_.pop_back();
  return slot;
}

Status MessageSlots::add_slab() {
  if (slabs_.size() * slots_per_slab >= limit_) return fail(EAGAIN);
  void* start =
      ::mmap(nullptr, slab_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return fail_errno("cannot map message buffers");
  ::madvise(start, slab_size, MADV_NOHUGEPAGE);
  Slab slab{.memory{static_cast<char*>(start)}, .region{}};
  WEFT_ASSIGN(slab.region,
              endpoint_.register_memory({slab.memory.get(), slab_size}, FI_SEND | FI_RECV));
  for (size_t i = 0; i < slots_per_slab; ++i) {
    free_.push_back({.data = slab.memory.get() + (i * max_message_size),
                     .descriptor = slab.region->descriptor()});
  }
  slabs_.push_back(std::move(slab));
  return {};
}

}  // namespace weft
