#include "client/api/handles.h"

#include <pthread.h>

#include "client/api/threads.h"

namespace weft::api {
namespace {

// For what threads that no longer exist may have held, locked or waited on.
void abandon(std::shared_ptr<const void> object) {
  static auto& abandoned = *new std::vector<std::shared_ptr<const void>>();
  abandoned.push_back(std::move(object));
}

// Made as the library loads, so that no fork() can find it half made.
const Handles& loaded = Handles::all();

}  // namespace

Handles& Handles::all() {
  static auto& handles = *new Handles();
  return handles;
}

Handles::Handles() {
  Threads::current();
  ::pthread_atfork([] { std::lock(all().mutex_, Node::fabric_mutex); },
                   [] {
                     Node::fabric_mutex.unlock();
                     all().mutex_.unlock();
                   },
                   [] {
                     Threads::abandon();
                     all().renew_in_child();
                     Node::fabric_mutex.unlock();
                     all().mutex_.unlock();
                   });
}

// The parent's requests keep their references for ever here, so the child gets objects of its own.
void Handles::renew_in_child() {
  for (auto& [handle, queue] : table<Queue>().objects) {
    abandon(std::exchange(queue, std::make_shared<Queue>(queue->depth())));
  }
  auto& buffers = table<RegisteredBuffer>().objects;
  for (auto& [handle, buffer] : buffers) {
    abandon(std::exchange(buffer, std::make_shared<RegisteredBuffer>(*buffer)));
    if (!buffer->memory->survives_fork()) table<RegisteredBuffer>().lost.insert(handle);
  }
  std::erase_if(buffers, [](const auto& entry) { return !entry.second->memory->survives_fork(); });
}

}  // namespace weft::api
