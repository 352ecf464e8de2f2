#include "tools/exporter/http_server.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "common/fabric/socket_address.h"
#include "common/runtime/units.h"

namespace weft {
namespace {

constexpr unsigned max_connections = 64;
constexpr unsigned max_connections_per_host = 16;
constexpr int backlog = 128;
constexpr size_t memory_per_connection = 16 * kib;  // A request's head must fit in it.

// Prometheus's own default for a scrape. The library's timeout would spare a peer that dribbles.
constexpr Duration connection_life = 10s;
constexpr Duration deadline_check_interval = 250ms;

// It brings a TLS library with it, so linking it would slow every command's start.
struct Microhttpd {
  decltype(&MHD_start_daemon) start_daemon;
  decltype(&MHD_stop_daemon) stop_daemon;
  decltype(&MHD_run) run;
  decltype(&MHD_get_timeout) get_timeout;
  decltype(&MHD_get_daemon_info) get_daemon_info;
  decltype(&MHD_get_connection_info) get_connection_info;
  decltype(&MHD_create_response_from_buffer) create_response;
  decltype(&MHD_add_response_header) add_header;
  decltype(&MHD_queue_response) queue_response;
  decltype(&MHD_destroy_response) destroy_response;
};

Result<Microhttpd> load() {
  void* library = ::dlopen("libmicrohttpd.so.12", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fail(ELIBACC, "cannot load libmicrohttpd ({}); install libmicrohttpd12", ::dlerror());
  }
  const auto find = [library]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(library, name));
    return function != nullptr;
  };
  Microhttpd calls{};
  if (!find(calls.start_daemon, "MHD_start_daemon") ||
      !find(calls.stop_daemon, "MHD_stop_daemon") || !find(calls.run, "MHD_run") ||
      !find(calls.get_timeout, "MHD_get_timeout") ||
      !find(calls.get_daemon_info, "MHD_get_daemon_info") ||
      !find(calls.get_connection_info, "MHD_get_connection_info") ||
      !find(calls.create_response, "MHD_create_response_from_buffer") ||
      !find(calls.add_header, "MHD_add_response_header") ||
      !find(calls.queue_response, "MHD_queue_response") ||
      !find(calls.destroy_response, "MHD_destroy_response")) {
    return fail(ELIBBAD, "libmicrohttpd is incomplete: {}", ::dlerror());
  }
  return calls;
}

const Result<Microhttpd>& microhttpd() {
  static const Result<Microhttpd> loaded = load();
  return loaded;
}

Result<Descriptor> listen_at(const std::string& name) {
  if (name.starts_with("*:")) {
    Result<Descriptor> both = listen_at("[::]" + name.substr(1));
    return both.failed_with(EAFNOSUPPORT) ? listen_at("0.0.0.0" + name.substr(1)) : std::move(both);
  }
  WEFT_ASSIGN(const SocketAddress address, SocketAddress::resolve(name));
  const std::string failure = "cannot listen at " + name;
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return fail_errno(failure);
  const int on = 1;
  const int off = 0;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address.family() == AF_INET6) {
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  }
  const std::string_view bytes = address.bytes();
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(bytes.data()), bytes.size()) != 0 ||
      ::listen(socket.get(), backlog) != 0) {
    return fail_errno(failure);
  }
  return socket;
}

Result<SocketAddress> address_of(const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return fail_errno("cannot learn a socket's address");
  }
  return SocketAddress::from_bytes({reinterpret_cast<const char*>(&address), size});
}

MHD_Result respond(MHD_Connection* connection, unsigned status, std::string body,
                   const char* content_type = "text/plain; charset=utf-8") {
  const Microhttpd& mhd = *microhttpd();
  MHD_Response* response = mhd.create_response(body.size(), body.data(), MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  mhd.add_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, content_type);
  mhd.add_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
  mhd.add_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
  const MHD_Result queued = mhd.queue_response(connection, status, response);
  mhd.destroy_response(response);
  return queued;
}

}  // namespace

struct HttpServer::Callbacks {
  // It answers as soon as the head has come, so no body is ever read.
  static MHD_Result request(void* server, MHD_Connection* connection, const char* path,
                            const char* method, const char* /*version*/, const char* /*body*/,
                            size_t* /*body_size*/, void** /*state*/) {
    const Page& page = static_cast<HttpServer*>(server)->page_;
    if (path != page.path) {
      return respond(connection, MHD_HTTP_NOT_FOUND, fmt::format("See {}\n", page.path));
    }
    if (const std::string_view verb = method; verb != "GET" && verb != "HEAD") {
      return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET\n");
    }
    Result<std::string> body = page.make();
    if (!body) {
      return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, body.error().message() + "\n");
    }
    return respond(connection, MHD_HTTP_OK, *std::move(body), page.content_type.c_str());
  }

  // The library tells of an end before it closes the descriptor.
  static void connection(void* server, MHD_Connection* connection, void** /*state*/,
                         MHD_ConnectionNotificationCode event) {
    std::map<int, Instant>& deadlines = static_cast<HttpServer*>(server)->deadlines_;
    const int fd = microhttpd()
                       ->get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                       ->connect_fd;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
      deadlines[fd] = std::chrono::steady_clock::now() + connection_life;
    } else {
      deadlines.erase(fd);
    }
  }
};

Result<std::unique_ptr<HttpServer>> HttpServer::start(const std::string& listen, Page page) {
  WEFT_ASSIGN(const Microhttpd mhd, microhttpd());
  WEFT_ASSIGN(const Descriptor socket, listen_at(listen));
  WEFT_ASSIGN(const SocketAddress bound, address_of(socket));
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(page)));
  server->address_ = bound.text();
  server->stop_ = Descriptor(::eventfd(0, EFD_CLOEXEC));
  if (!server->stop_) return fail_errno("cannot create an eventfd");

  // The library closes its own descriptor of the socket.
  // clang-format off
  server->daemon_ = mhd.start_daemon(
      MHD_USE_EPOLL, 0, nullptr, nullptr, &Callbacks::request, server.get(),
      MHD_OPTION_LISTEN_SOCKET, ::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0),
      MHD_OPTION_CONNECTION_LIMIT, max_connections,
      MHD_OPTION_PER_IP_CONNECTION_LIMIT, max_connections_per_host,
      MHD_OPTION_CONNECTION_MEMORY_LIMIT, memory_per_connection,
      MHD_OPTION_NOTIFY_CONNECTION, &Callbacks::connection, server.get(),
      MHD_OPTION_END);
  // clang-format on
  if (server->daemon_ == nullptr) return fail(EIO, "libmicrohttpd cannot serve at {}", listen);
  server->thread_ = std::thread(&HttpServer::serve, server.get());
  return server;
}

HttpServer::~HttpServer() {
  if (daemon_ == nullptr) return;
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
  microhttpd()->stop_daemon(daemon_);
}

void HttpServer::serve() {
  ::pthread_setname_np(::pthread_self(), "metrics");
  const Microhttpd& mhd = *microhttpd();
  const int events = mhd.get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
  std::array<pollfd, 2> watched{{{.fd = stop_.get(), .events = POLLIN, .revents = 0},
                                 {.fd = events, .events = POLLIN, .revents = 0}}};
  while (watched[0].revents == 0) {
    // After its last connection has ended, a library that was full needs a turn to listen again.
    const bool was_idle = deadlines_.empty();
    mhd.run(daemon_);
    for (const auto& [fd, deadline] : deadlines_) {
      if (std::chrono::steady_clock::now() >= deadline) ::shutdown(fd, SHUT_RDWR);
    }
    constexpr int check_ms = deadline_check_interval / 1ms;
    int wait_ms = was_idle && deadlines_.empty() ? -1 : check_ms;
    if (MHD_UNSIGNED_LONG_LONG due_ms = 0; mhd.get_timeout(daemon_, &due_ms) == MHD_YES) {
      wait_ms = static_cast<int>(std::min<uint64_t>(due_ms, check_ms));
    }
    ::poll(watched.data(), watched.size(), wait_ms);
  }
}

}  // namespace weft
