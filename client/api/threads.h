#pragma once

#include <map>
#include <mutex>

#include "client/api/engine.h"
#include "client/api/own_client.h"

namespace weft::api {

// The library's threads in this process, each started when it is first needed. An engine stays
// until the process exits, since programs open and close files far faster than it connects.
class Threads : Pinned {
 public:
  static Threads& current();

  // For a forked child, which has none of the threads, and must not touch their fabric objects.
  static void abandon();

  Result<Engine*> engine(const Contact& contact);
  void detach(const Memory* memory);

  // `cluster` is a number that names one connection.
  Result<std::shared_ptr<OwnClient>> client(uint64_t cluster, const Contact& contact,
                                            const Settings& settings);
  std::shared_ptr<OwnClient> find_client(uint64_t cluster);
  void drop_client(uint64_t cluster);

  // For exit(), before libfabric's own destructors run.
  void stop();

 private:
  std::vector<Engine*> engines();

  std::mutex mutex_;
  std::map<Contact, Engine> engines_;
  std::map<uint64_t, std::shared_ptr<OwnClient>> clients_;
  bool stopped_ = false;
};

}  // namespace weft::api
