#pragma once

#include <map>

#include "client/api/node.h"
#include "client/api/path_walk.h"
#include "client/api/worker.h"

namespace weft::api {

// What a mount would be to a process that has none: a whole client, with its session and leases.
// It has a thread and an endpoint of its own, which outlast an engine's deadlines.
class OwnClient : Pinned {
 public:
  OwnClient(Contact contact, const Settings& settings, std::unique_ptr<Worker> worker)
      : contact_(std::move(contact)), settings_(settings), worker_(std::move(worker)) {}
  ~OwnClient() { stop(); }

  // An open of a file, by a number that no other has.
  struct Opening {
    uint64_t number = 0;
    InodeId inode{};
    bool writable = false;
  };

  // All of these block, and connect first if need be.
  Status connect();
  Result<InodeId> open(Opening opening, std::string_view path, int flags, uint32_t mode);
  void close(const Opening& opening);

  // `work` takes a client::FileRef, and gives a task. A forked child opens the inode anew here.
  template <class Work>
  auto with_file(const Opening& opening, Work work) {
    return worker_->run([&] { return use_file(opening, std::move(work)); });
  }

  // Ends the session, so that nobody waits for its leases and holds to lapse.
  void stop();

 private:
  Task<Status> start();
  Task<Status> end();
  Task<Result<InodeId>> open_here(Opening opening, const Opener& opener, std::string_view path,
                                  int flags, uint32_t mode);
  Task<Result<client::FileRef>> file_of(Opening opening);
  void keep(const Opening& opening, const client::FileRef& file);

  template <class Work>
  std::invoke_result_t<Work, client::FileRef> use_file(Opening opening, Work work) {
    WEFT_CO_ASSIGN(const client::FileRef file, co_await file_of(opening));
    co_return co_await work(file);
  }

  Contact contact_;
  Settings settings_;
  std::unique_ptr<Worker> worker_;

  // The thread's alone.
  client::Kernel no_kernel_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<client::Client> client_;
  std::map<uint64_t, client::FileRef> files_;
  bool started_ = false;
};

}  // namespace weft::api
