#include "tools/exporter/exporter.h"

#include <condition_variable>
#include <mutex>

#include "common/config/config.h"
#include "common/runtime/mailbox.h"
#include "tools/exporter/exposition.h"
#include "tools/exporter/http_server.h"
#include "tools/exporter/reading.h"

namespace weft {
namespace {

using metrics::Sheet;
using SteadyClock = std::chrono::steady_clock;

// Half of a scrape's usual timeout, so that Prometheus hears the cause.
constexpr Duration reactor_patience = 5s;

// However fast peers ask, the reactors copy their figures no more often than this.
constexpr Duration reading_interval = 20ms;

// Between the server's thread and the first reactor. One reading is under way at a time.
struct Exchange {
  std::mutex mutex;  // Held only to move a sheet in or out.
  std::condition_variable changed;
  std::optional<Sheet> sheet;
  bool closed = false;
};

Task<> answer(const ClusterView* view, std::shared_ptr<Exchange> exchange) {
  Sheet sheet = co_await read_reactors(view);
  const std::scoped_lock lock(exchange->mutex);
  exchange->sheet = std::move(sheet);
  exchange->changed.notify_all();
}

}  // namespace

struct Exporter::Parts {
  Parts(EventLoop& own_loop, const ClusterView& own_view, std::string own_dir)
      : loop(own_loop), view(own_view), dir(std::move(own_dir)) {
    const Endpoint& endpoint = view.endpoint();
    identity = identity_labels(endpoint.self().cluster, endpoint.self().id);
    build = {{"version", WEFT_VERSION}, {"provider", endpoint.transport().provider()}};
  }

  // These two run on the server's thread.
  Result<Sheet> ask_reactors();
  Result<std::string> page();

  EventLoop& loop;
  const ClusterView& view;
  std::string dir;
  metrics::Labels identity;
  metrics::Labels build;
  std::shared_ptr<Exchange> exchange = std::make_shared<Exchange>();
  Mailbox mailbox;
  Instant asked_at;
  bool awaiting = false;
  std::unique_ptr<HttpServer> server;
};

Result<Sheet> Exporter::Parts::ask_reactors() {
  if (!awaiting) std::this_thread::sleep_until(asked_at + reading_interval);
  std::unique_lock lock(exchange->mutex);
  // An answer that came too late for its scrape is too old for this one.
  if (!awaiting || exchange->sheet) {
    exchange->sheet.reset();
    awaiting = true;
    asked_at = SteadyClock::now();
    mailbox.post([first = &view, shared = exchange] { spawn(answer(first, shared)); });
  }
  exchange->changed.wait_until(lock, asked_at + reactor_patience,
                               [this] { return exchange->sheet || exchange->closed; });
  if (exchange->closed) return fail(ESHUTDOWN, "the process is stopping");
  if (!exchange->sheet) {
    return fail(ETIMEDOUT, "a reactor has been busy for over {:g} s", in_seconds(reactor_patience));
  }
  awaiting = false;
  return *std::exchange(exchange->sheet, std::nullopt);
}

Result<std::string> Exporter::Parts::page() {
  WEFT_ASSIGN(Sheet sheet, ask_reactors());
  sheet.add(read_process(dir));
  sheet.add(metrics::build_info, 1, build);
  return exposition_of(sheet, identity);
}

Result<std::unique_ptr<Exporter>> Exporter::start(EventLoop& loop, const ClusterView& view,
                                                  const std::string& listen, std::string dir) {
  std::unique_ptr<Exporter> exporter(
      new Exporter(std::make_unique<Parts>(loop, view, std::move(dir))));
  Parts& parts = *exporter->parts_;
  WEFT_TRY(parts.mailbox.attach(loop));
  auto server = HttpServer::start(listen, {.path = "/metrics",
                                           .content_type = exposition_type,
                                           .make = std::bind_front(&Parts::page, &parts)});
  if (!server) return fail(server.error().code, "no metrics: {}", server.error().message());
  parts.server = *std::move(server);
  return exporter;
}

Exporter::Exporter(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Exporter::~Exporter() {
  {
    const std::scoped_lock lock(parts_->exchange->mutex);
    parts_->exchange->closed = true;
  }
  parts_->exchange->changed.notify_all();
  parts_->server.reset();
  parts_->mailbox.detach(parts_->loop);
}

const std::string& Exporter::address() const { return parts_->server->address(); }

std::string reachable_address(const std::string& exporter, const std::string& host) {
  const Result<HostPort> address = HostPort::parse(exporter);
  if (!address) return "";
  if (address->host != any_host && address->host != "0.0.0.0" && address->host != "::") {
    return exporter;
  }
  return host.empty() ? "" : HostPort{.host = host, .port = address->port}.text();
}

}  // namespace weft
