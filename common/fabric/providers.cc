#include "common/fabric/providers.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include <rdma/fi_errno.h>

#include "common/fabric/buffer_pool.h"

namespace weft {
namespace {

constexpr uint32_t api_version = FI_VERSION(1, 17);

// In order of preference. "net" is 1.17's name for what later became "tcp". Any other provider
// gets the defaults, if it is asked for by name.
constexpr std::array known_providers{
    ProviderTraits{
        .name = "verbs;ofi_rxm", .family = "verbs", .rdma = true, .keeps_broken_connections = true},
    ProviderTraits{.name = "net", .family = "tcp", .wakeup = Wakeup::sockets},
    ProviderTraits{.name = "tcp", .family = "tcp"},
};

// Their endpoints have no IP address and port, which is all that a config or a client can name.
constexpr std::array<std::string_view, 2> providers_without_ip{"efa", "cxi"};

// libfabric takes these from the environment alone. What the user has set stays.
constexpr std::array<std::pair<const char*, const char*>, 10> environment{{
    // Or a library that it links hooks SIGTERM and SIGSEGV as it loads.
    {"IPATH_NO_BACKTRACE", "1"},
    // Slabs are registered once, and the cache would patch mmap and keep closed keys working.
    {"FI_MR_CACHE_MAX_COUNT", "0"},
    {"FI_MR_CACHE_MONITOR", "disabled"},
    // Removing an address closes its connection.
    {"FI_AV_REMOVE_CLEANUP", "1"},
    // Every message goes in one piece. If a peer dies between pieces, 1.17 loops for ever as it
    // closes the connection, and a rendezvous with a dead peer never completes.
    {"FI_OFI_RXM_BUFFER_SIZE", "65536"},
    // One receive queue for all peers, so that neither memory nor completions grow with them.
    {"FI_OFI_RXM_USE_SRX", "1"},
    {"FI_OFI_RXM_MSG_RX_SIZE", "512"},
    // The device's completion queue gets RX + TX * UNIVERSE entries, and Soft-RoCE has 32767.
    {"FI_OFI_RXM_MSG_TX_SIZE", "128"},
    {"FI_UNIVERSE_SIZE", "128"},
    // Saves "tcp;ofi_rxm" 84 MB an endpoint.
    {"FI_OFI_RXM_ENABLE_PASSTHRU", "1"},
}};

static_assert(max_message_size == 65536);

// rxm pins two pools of 1024 messages as it goes, and only stalls where it cannot.
constexpr size_t least_locked_memory = 256 * mib;

// setenv may free the array under another thread's getenv, so this swaps in a copy and frees none.
void extend_environment() {
  static auto& entries = *new std::vector<char*>();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries.push_back(*entry);
  }
  for (const auto& [name, value] : environment) {
    if (std::getenv(name) != nullptr) continue;
    entries.push_back(::strdup(fmt::format("{}={}", name, value).c_str()));
  }
  entries.push_back(nullptr);
  std::atomic_ref<char**>{environ}.store(entries.data());
}

Result<Libfabric> load(void*& library) {
  library = ::dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(ELIBACC, "cannot load libfabric ({}); install libfabric1", ::dlerror());
  }
  const auto find = [library]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(library, name));
    return function != nullptr;
  };
  Libfabric calls{};
  if (!find(calls.version, "fi_version") || !find(calls.getinfo, "fi_getinfo") ||
      !find(calls.dupinfo, "fi_dupinfo") || !find(calls.freeinfo, "fi_freeinfo") ||
      !find(calls.fabric, "fi_fabric") || !find(calls.strerror, "fi_strerror")) {
    return fail(ELIBBAD, "libfabric is incomplete: {}", ::dlerror());
  }
  if (const uint32_t version = calls.version(); version < api_version) {
    return fail(ELIBBAD, "libfabric is version {}.{}, and weft needs 1.17 or later",
                FI_MAJOR(version), FI_MINOR(version));
  }
  return calls;
}

struct Loaded {
  Loaded() {
    extend_environment();
    calls = load(library);
  }

  void* library = nullptr;
  Result<Libfabric> calls;
  std::mutex mutex;  // Guards the next two.
  pid_t owner = ::getpid();
  bool has_parents_devices = false;
};

Loaded& loaded() {
  static auto& state = *new Loaded();
  return state;
}

// librdmacm opens each device once for good, and the kernel refuses a forked child the use of it.
// Only unloading makes it forget. Gives whether this process can use RDMA.
bool own_devices() {
  Loaded& state = loaded();
  const std::scoped_lock lock(state.mutex);
  const bool forked = std::exchange(state.owner, ::getpid()) != ::getpid();
  if (forked && state.library != nullptr && ::access("/dev/infiniband", F_OK) == 0) {
    ::dlclose(state.library);
    state.has_parents_devices = ::dlopen("librdmacm.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr;
    state.calls = load(state.library);
  }
  return !state.has_parents_devices;
}

void set_source(fi_info& info, const SocketAddress& address) {
  std::free(info.src_addr);  // fi_freeinfo frees the new one.
  info.src_addrlen = address.bytes().size();
  info.src_addr = std::malloc(info.src_addrlen);
  WEFT_ASSERT(info.src_addr != nullptr);
  address.bytes().copy(static_cast<char*>(info.src_addr), info.src_addrlen);
}

std::unique_ptr<fi_info, FreeInfo> query(std::string_view name, const SocketAddress& local,
                                         uint64_t order, bool hmem = false) {
  const std::unique_ptr<fi_info, FreeInfo> hints(libfabric()->dupinfo(nullptr));
  WEFT_ASSERT(hints != nullptr);
  hints->caps = FI_MSG | FI_RMA;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->addr_format = local.family() == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = order;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  if (hmem) {
    hints->caps |= FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
  }
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->fabric_attr->prov_name = ::strndup(name.data(), name.size());
  // Without the port, because verbs binds it here and would report a busy one as no device.
  set_source(*hints, local.without_port());

  fi_info* first = nullptr;
  if (libfabric()->getinfo(api_version, nullptr, nullptr, 0, hints.get(), &first) != 0) return {};
  const std::unique_ptr<fi_info, FreeInfo> list(first);
  for (const fi_info* info = first; info != nullptr; info = info->next) {
    // libfabric also offers layerings that were not asked for.
    if (info->fabric_attr->prov_name != name) continue;
    if (info->ep_attr->max_msg_size < Buffer::capacity) continue;  // No transfer is split.
    std::unique_ptr<fi_info, FreeInfo> chosen(libfabric()->dupinfo(info));
    WEFT_ASSERT(chosen != nullptr);
    set_source(*chosen, local);
    return chosen;
  }
  return {};
}

// A provider's own name stands for its family. A mount tells libweft which one it uses, and that
// process may have another version of libfabric.
std::vector<ProviderTraits> candidates_for(std::string_view wanted) {
  const auto* named = std::ranges::find(known_providers, wanted, &ProviderTraits::name);
  const std::string_view family = named == known_providers.end() ? wanted : named->family;
  std::vector<ProviderTraits> candidates;
  for (const ProviderTraits& traits : known_providers) {
    if (wanted == "auto" || family == traits.family) candidates.push_back(traits);
  }
  if (candidates.empty()) candidates.push_back({.name = wanted});
  return candidates;
}

}  // namespace

const Result<Libfabric>& libfabric() { return loaded().calls; }

Failure fabric_failure(ssize_t code, std::string_view what) {
  const int positive = static_cast<int>(std::abs(code));
  return fail(positive < FI_ERRNO_OFFSET ? positive : EIO, "{}: {}", what,
              libfabric()->strerror(positive));
}

Result<Provider> find_provider(std::string_view wanted, const SocketAddress& local) {
  if (std::ranges::count(providers_without_ip, wanted) > 0) {
    return fail(EAFNOSUPPORT,
                R"(weft cannot use the provider "{}", whose addresses are not IP; use "tcp")",
                wanted);
  }
  const bool may_use_rdma = own_devices();
  WEFT_TRY(libfabric());
  const std::vector<ProviderTraits> candidates = candidates_for(wanted);
  for (ProviderTraits traits : candidates) {
    // The kernel would bind a loopback address to any device, and then fail to connect.
    if (traits.rdma && local.is_loopback()) continue;
    if (traits.rdma && !may_use_rdma) {
      return fail(EOPNOTSUPP,
                  "RDMA was in use before fork(), and another library keeps librdmacm loaded; "
                  "start this process with exec, or Python's \"spawn\"");
    }
    for (const uint64_t order : {FI_ORDER_SAS | FI_ORDER_SAW, 0ULL}) {
      if (auto info = query(traits.name, local, order)) {
        traits.name = info->fabric_attr->prov_name;
        return Provider{.traits = traits, .info = std::move(info)};
      }
    }
  }
  if (wanted != "auto" && candidates.front().rdma) {
    return fail(ENODEV, R"(found no RDMA device to use at {}; see "rdma link", or use "tcp")",
                local.host());
  }
  return fail(ENODEV,
              R"(libfabric has no provider "{}" for {}; use "auto", "tcp" or "verbs", or see )"
              R"("fi_info -l")",
              wanted, local.host());
}

void ask_for_hmem(Provider& provider, const SocketAddress& local) {
  if (!provider.traits.rdma) return;
  auto info = query(provider.traits.name, local, 0, true);
  if (info && std::strcmp(info->domain_attr->name, provider.info->domain_attr->name) == 0) {
    provider.with_hmem = std::move(info);
  }
}

Status check_locked_memory(size_t endpoints) {
  const size_t needed = endpoints * least_locked_memory;
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_MEMLOCK, &limit);
  }
  // Trying is the only test that also accounts for CAP_IPC_LOCK. No page is touched.
  void* trial = ::mmap(nullptr, needed, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial == MAP_FAILED) return fail_errno("cannot map memory");
  const bool allowed = limit.rlim_max >= needed || ::mlock2(trial, needed, MLOCK_ONFAULT) == 0;
  ::munmap(trial, needed);
  if (allowed) return {};
  return fail(ENOMEM, "RDMA needs to lock at least {} MiB; {}", needed / mib,
              locked_memory_advice());
}

std::string locked_memory_advice() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
    return "the device or the machine is out of memory";
  }
  return fmt::format(
      R"(the locked-memory limit is {} KiB; raise it with "ulimit -l" or LimitMEMLOCK=infinity)",
      limit.rlim_cur / kib);
}

}  // namespace weft
