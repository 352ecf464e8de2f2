#pragma once

#include <memory>
#include <string_view>

#include <rdma/fabric.h>

#include "common/fabric/socket_address.h"

// Loading libfabric, and choosing among its providers.
namespace weft {

// The only functions that libfabric exports and we need. The rest of its API is inline.
struct Libfabric {
  decltype(&::fi_version) version;
  decltype(&::fi_getinfo) getinfo;
  decltype(&::fi_dupinfo) dupinfo;
  decltype(&::fi_freeinfo) freeinfo;
  decltype(&::fi_fabric) fabric;
  decltype(&::fi_strerror) strerror;
};

// The first call loads the library, which then stays.
const Result<Libfabric>& libfabric();

// "<what>: <libfabric's text for the code>". The code may have either sign.
Failure fabric_failure(ssize_t code, std::string_view what);

// How the loop learns that a sleeping endpoint has work.
enum class Wakeup : uint8_t {
  // fi_trywait, and then the queue's descriptor.
  trywait,
  // fi_trywait does nothing, and the queue's own signal is never cleared. So only the epoll set of
  // the provider's sockets is watched, and the queue must have been read empty.
  sockets,
};

struct ProviderTraits {
  std::string_view name;    // libfabric's.
  std::string_view family;  // What users may call it.
  bool rdma = false;        // It needs a device, and pins the memory that it registers.
  Wakeup wakeup = Wakeup::trywait;
  // After an operation has failed, it keeps the broken connection until the address is removed.
  bool keeps_broken_connections = false;
};

struct FreeInfo {
  void operator()(fi_info* info) const { libfabric()->freeinfo(info); }
};

struct Provider {
  ProviderTraits traits;
  std::unique_ptr<fi_info, FreeInfo> info;

  // The same device with FI_HMEM, for the domain alone. An endpoint that has it pins its own
  // buffers with CUDA, which takes a context on the first GPU and fails in a forked child.
  std::unique_ptr<fi_info, FreeInfo> with_hmem;
};

// The best provider of that name or family that can listen on the address.
Result<Provider> find_provider(std::string_view wanted, const SocketAddress& local);

// Raises the limit as far as it goes, and fails if that is too little for so many RDMA endpoints.
Status check_locked_memory(size_t endpoints = 1);

// Sets `with_hmem`, if it is an RDMA device that offers it.
void ask_for_hmem(Provider& provider, const SocketAddress& local);

// What to say when pinning memory has failed.
std::string locked_memory_advice();

}  // namespace weft
