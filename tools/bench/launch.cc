#include "tools/bench/launch.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <thread>

#include "common/config/quantity.h"
#include "tools/bench/data_file.h"
#include "tools/host/name.h"
#include "tools/host/signals.h"

namespace weft::bench {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

constexpr Duration retry_interval = 50ms;
constexpr timeval greeting_limit{.tv_sec = 5};

struct Greeting {
  uint64_t password = 0;
  int32_t rank = 0;
  int32_t size = 0;
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Rank 0 holds a socket for each rank.
void allow_many_sockets() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

Result<Addresses> resolve(const std::string& host, const std::string& port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &found); code != 0) {
    return fail(EHOSTUNREACH, "cannot resolve {}: {}", host, ::gai_strerror(code));
  }
  return Addresses(found, ::freeaddrinfo);
}

void tune(const Descriptor& socket) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &greeting_limit, sizeof greeting_limit);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &greeting_limit, sizeof greeting_limit);
}

Result<std::vector<Team::Link>> admit(const Descriptor& listener, uint64_t password, int size,
                                      Duration patience) {
  std::vector<Team::Link> links(size - 1);
  const Instant deadline = now() + patience;
  for (size_t missing = 0; missing < links.size();) {
    WEFT_TRY(check_signals());
    if (now() > deadline) {
      return fail(ETIMEDOUT, "rank {} has not joined within {}; all ranks must share the first DIR",
                  missing + 1, format_duration(patience));
    }
    pollfd waiting{.fd = listener.get(), .events = POLLIN};
    if (::poll(&waiting, 1, retry_interval / 1ms) <= 0) continue;
    Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) return fail_errno("cannot admit a rank");
    tune(socket);
    Greeting from;
    if (::recv(socket.get(), &from, sizeof from, MSG_WAITALL) != sizeof from ||
        from.password != password) {
      continue;
    }
    if (from.size != size || from.rank < 1 || from.rank >= size || links[from.rank - 1].socket) {
      return fail(EINVAL, "rank {} of {} does not fit this run of {}", from.rank, from.size, size);
    }
    links[from.rank - 1] = {.rank = from.rank, .socket = std::move(socket)};
    while (missing < links.size() && links[missing].socket) ++missing;
  }
  return links;
}

Result<std::vector<Team::Link>> invite(const std::string& path, int size,
                                       const std::optional<std::string>& address,
                                       Duration patience) {
  allow_many_sockets();
  const std::string host = address.value_or("0.0.0.0");
  WEFT_ASSIGN(const Addresses own, resolve(host, "0"));
  const Descriptor listener(::socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!listener || ::bind(listener.get(), own->ai_addr, own->ai_addrlen) != 0 ||
      ::listen(listener.get(), size) != 0 ||
      ::getsockname(listener.get(), own->ai_addr, &own->ai_addrlen) != 0) {
    return fail_errno("cannot listen on " + host);
  }
  char port[NI_MAXSERV] = "";
  ::getnameinfo(own->ai_addr, own->ai_addrlen, nullptr, 0, port, sizeof port, NI_NUMERICSERV);
  const uint64_t password = SystemClock().random();
  const std::string text = fmt::format("{} {} {}\n", password, port, address.value_or(host_name()));

  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file && errno == EEXIST) {
    return fail(EEXIST, "{} exists; remove it, unless another run is starting", path);
  }
  if (!file) return fail_errno("cannot create " + path);
  const bool written =
      ::write(file.get(), text.data(), text.size()) == std::ssize(text) && ::fsync(file.get()) == 0;
  Result<std::vector<Team::Link>> links =
      written ? admit(listener, password, size, patience) : fail_errno("cannot write " + path);
  file = {};
  ::unlink(path.c_str());
  return links;
}

Result<Descriptor> answer(const std::string& path, const Placement& placement) {
  Greeting greeting{.rank = placement.rank, .size = placement.size};
  std::string port;
  std::string host;
  std::ifstream file(path);
  if (!(file >> greeting.password >> port >> host) || file.eof()) {
    return fail(ENOENT, "it has not written {}", path);
  }
  WEFT_ASSIGN(const Addresses found, resolve(host, port));
  for (const addrinfo* to = found.get(); to != nullptr; to = to->ai_next) {
    Descriptor socket(::socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    tune(socket);
    if (::connect(socket.get(), to->ai_addr, to->ai_addrlen) == 0 &&
        ::send(socket.get(), &greeting, sizeof greeting, MSG_NOSIGNAL) == sizeof greeting) {
      return socket;
    }
  }
  return fail(EHOSTUNREACH, "port {} of {} does not answer; see --address", port, host);
}

}  // namespace

Result<std::optional<Placement>> placement_from_environment() {
  // Slurm is last, as mpirun may run within its job. A batch script has SLURM_NTASKS but no step.
  for (const auto& [rank_name, size_name] :
       {std::pair{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMI_RANK", "PMI_SIZE"},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    if (variable(rank_name).empty() || variable(size_name).empty()) continue;
    const Result<int64_t> size = parse_integer(variable(size_name), 1, most_ranks);
    if (!size) return fail(EINVAL, "{}: {}", size_name, size.error().message());
    const Result<int64_t> rank = parse_integer(variable(rank_name), 0, *size - 1);
    if (!rank) return fail(EINVAL, "{}: {}", rank_name, rank.error().message());
    if (*size == 1) break;
    return Placement{.rank = static_cast<int>(*rank),
                     .size = static_cast<int>(*size),
                     .job = variable("PMIX_NAMESPACE") + "/" + variable("SLURM_JOB_ID") + "/" +
                            (rank_name[0] == 'S' ? variable("SLURM_STEP_ID") : "")};
  }
  return std::nullopt;
}

Result<Team> fork_team(int size, Duration patience) {
  allow_many_sockets();
  std::vector<Team::Link> links;
  for (int rank = 1; rank < size; ++rank) {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
      return fail_errno("cannot connect a rank");
    }
    Descriptor leader_end(ends[0]);
    Descriptor rank_end(ends[1]);
    const pid_t child = ::fork();
    if (child < 0) return fail_errno("cannot start a rank");
    if (child == 0) {
      links.clear();
      links.push_back({.socket = std::move(rank_end)});
      return Team(rank, size, std::move(links), patience);
    }
    links.push_back({.rank = rank, .socket = std::move(leader_end), .child = child});
  }
  return Team(0, size, std::move(links), patience);
}

Result<Team> meet_team(const Placement& placement, const std::string& directory,
                       const std::optional<std::string>& address, Duration patience) {
  const std::string path = fmt::format("{}/.weft-bench-{:016x}", directory, hash_of(placement.job));
  std::vector<Team::Link> links;
  if (placement.rank == 0) {
    WEFT_ASSIGN(links, invite(path, placement.size, address, patience));
    return Team(0, placement.size, std::move(links), patience);
  }
  for (const Instant deadline = now() + patience;; std::this_thread::sleep_for(retry_interval)) {
    WEFT_TRY(check_signals());
    // Opening the directory makes NFS forget that the name was missing.
    const Descriptor refresh(::open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    Result<Descriptor> socket = answer(path, placement);
    if (socket) {
      links.push_back({.socket = *std::move(socket)});
      return Team(placement.rank, placement.size, std::move(links), patience);
    }
    if (now() > deadline) {
      return fail(ETIMEDOUT, "rank {} has not found rank 0 within {}: {}", placement.rank,
                  format_duration(patience), socket.error().message());
    }
  }
}

}  // namespace weft::bench
