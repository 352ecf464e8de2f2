#include "client/api/threads.h"

#include "common/runtime/log.h"

namespace weft::api {
namespace {

Threads*& instance() {
  static auto* threads = new Threads();
  return threads;
}

Result<std::unique_ptr<Worker>> start_worker(const char* name) {
  log::set_level(log::Level::off);  // The streams are the program's, and errors carry their causes.
  // Not as the library loads: a handler from before main() could run after libfabric's destructors.
  static std::atomic_flag stops_at_exit;
  if (!stops_at_exit.test_and_set()) std::atexit([] { Threads::current().stop(); });
  return Worker::start(name);
}

}  // namespace

Threads& Threads::current() { return *instance(); }
void Threads::abandon() { instance() = new Threads(); }

Result<Engine*> Threads::engine(const Contact& contact) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return fail(ESHUTDOWN, "the process is exiting");
  if (const auto found = engines_.find(contact); found != engines_.end()) return &found->second;
  WEFT_ASSIGN(auto worker, start_worker("weft-engine"));
  return &engines_.try_emplace(contact, contact, std::move(worker)).first->second;
}

std::vector<Engine*> Threads::engines() {
  const std::scoped_lock lock(mutex_);
  std::vector<Engine*> all;
  all.reserve(engines_.size());
  for (auto& [contact, engine] : engines_) all.push_back(&engine);
  return all;
}

void Threads::detach(const Memory* memory) {
  for (Engine* engine : engines()) engine->detach(memory);
}

Result<std::shared_ptr<OwnClient>> Threads::client(uint64_t cluster, const Contact& contact,
                                                   const Settings& settings) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return fail(ESHUTDOWN, "the process is exiting");
  if (const auto found = clients_.find(cluster); found != clients_.end()) return found->second;
  WEFT_ASSIGN(auto worker, start_worker("weft-client"));
  return clients_[cluster] = std::make_shared<OwnClient>(contact, settings, std::move(worker));
}

std::shared_ptr<OwnClient> Threads::find_client(uint64_t cluster) {
  const std::scoped_lock lock(mutex_);
  const auto found = clients_.find(cluster);
  return found == clients_.end() ? nullptr : found->second;
}

void Threads::drop_client(uint64_t cluster) {
  std::unique_lock lock(mutex_);
  const auto dropped = clients_.extract(cluster);
  lock.unlock();  // Ending its session takes a round trip.
}

// Clients go first, since an engine's pool may be waiting for one.
void Threads::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  const auto clients = std::exchange(clients_, {});
  lock.unlock();
  for (const auto& [cluster, client] : clients) client->stop();
  for (Engine* engine : engines()) engine->stop();
}

}  // namespace weft::api
