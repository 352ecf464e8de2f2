#pragma once

#include <memory>
#include <span>
#include <vector>

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "common/fabric/gpu_registration.h"
#include "common/fabric/providers.h"
#include "common/fabric/transport.h"
#include "common/runtime/clock.h"

namespace weft {

struct CloseFid {
  void operator()(auto* object) const { fi_close(&object->fid); }
};

template <class Object>
using Fid = std::unique_ptr<Object, CloseFid>;

class FabricRegion final : public Region {
 public:
  // Peers address the memory by its distance from `origin`.
  FabricRegion(Fid<fid_mr> registration, const char* origin)
      : registration_(std::move(registration)), origin_(reinterpret_cast<uintptr_t>(origin)) {}

  [[nodiscard]] RemoteBuffer remote(const char* place) const override {
    return {.address = reinterpret_cast<uintptr_t>(place) - origin_,
            .key = fi_mr_key(registration_.get())};
  }
  [[nodiscard]] void* descriptor() const { return fi_mr_desc(registration_.get()); }

 private:
  Fid<fid_mr> registration_;
  uintptr_t origin_;
};

// One reliable-datagram endpoint and the libfabric objects under it. It hides how providers differ
// in registering memory, ordering writes and sleeping.
class FabricEndpoint : Pinned {
 public:
  static Result<std::unique_ptr<FabricEndpoint>> open(Provider provider, const SocketAddress& local,
                                                      Clock& clock);

  // Ends all traffic. A provider may still fill posted receives during the call.
  void close() { endpoint_.reset(); }

  [[nodiscard]] fid_ep* handle() const { return endpoint_.get(); }
  [[nodiscard]] fid_cq* completions() const { return completions_.get(); }
  [[nodiscard]] fid_av* addresses() const { return addresses_.get(); }
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] const ProviderTraits& traits() const { return provider_.traits; }
  [[nodiscard]] std::string_view provider() const { return provider_.traits.name; }

  // With these, a message that is sent after a write has completed arrives after its bytes.
  [[nodiscard]] uint64_t write_flags() const;

  // `access` is of FI_SEND, FI_REMOTE_READ and so on.
  Result<std::unique_ptr<FabricRegion>> register_memory(std::span<char> memory, uint64_t access);
  Result<GpuRegion> register_gpu_memory(const GpuRange& range);

  // Once the completion queue has been read empty, they wake the loop for that long.
  [[nodiscard]] const std::vector<int>& wait_descriptors() const { return wait_descriptors_; }
  Duration may_sleep();

 private:
  FabricEndpoint(Provider provider, Clock& clock) : provider_(std::move(provider)), clock_(clock) {}

  Status open_domain();
  Status open_completions();
  Status listen(const SocketAddress& local);
  Status check(int code, std::string_view what) const;

  // `place` is an iovec, or what the flags say instead.
  Result<std::unique_ptr<FabricRegion>> register_place(const void* place, uint64_t flags,
                                                       fi_mr_attr attributes, const char* start,
                                                       std::string_view what);
  Result<std::unique_ptr<FabricRegion>> register_on_gpu(const void* place, uint64_t flags,
                                                        const GpuRange& range);

  Provider provider_;
  Clock& clock_;
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;
  Fid<fid_cq> completions_;
  Fid<fid_av> addresses_;
  Fid<fid_ep> endpoint_;
  Address address_;
  std::vector<int> wait_descriptors_;
};

// Registered room for one message each, in slabs that are added as they are needed.
class MessageSlots : Pinned {
 public:
  struct Slot {
    char* data = nullptr;
    void* descriptor = nullptr;
  };

  MessageSlots(FabricEndpoint& endpoint, size_t limit) : endpoint_(endpoint), limit_(limit) {}

  // Fails with EAGAIN at the limit.
  Result<Slot> take();
  void give_back(Slot slot) { free_.push_back(slot); }

 private:
  struct Unmap {
    void operator()(char* memory) const;
  };
  struct Slab {
    std::unique_ptr<char, Unmap> memory;
    std::unique_ptr<FabricRegion> region;
  };

  Status add_slab();

  FabricEndpoint& endpoint_;
  size_t limit_;
  std::vector<Slab> slabs_;
  std::vector<Slot> free_;  // A stack, so that few pages are ever touched.
};

}  // namespace weft
