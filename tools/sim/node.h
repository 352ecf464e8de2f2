#pragma once

#include "client/core/client.h"
#include "tools/sim/cpu.h"

namespace weft::sim {

// A program's system calls, as the requests that the kernel would make of a mount. Each request
// costs `call_time`. The kernel's own caches are left out: a directory is found once, by its inode.
class Node {
 public:
  Node(client::Client& client, Cpu& cpu, Duration call_time)
      : client_(client), cpu_(cpu), call_time_(call_time) {}

  // Returns once every shard knows the client.
  Task<Status> start();
  void drop_caches() { client_.cache.drop_all(); }

  Task<Result<InodeId>> lookup(InodeId directory, std::string name);
  Task<Result<InodeId>> mkdir(InodeId directory, std::string name, bool spread = false);
  Task<Status> set_layout(InodeId directory, pb::LayoutSpec layout);

  Task<Result<client::FileRef>> create(InodeId directory, std::string name);
  Task<Result<client::FileRef>> open(InodeId directory, std::string name, bool to_write);
  Task<Status> write_zeros(client::FileRef file, uint64_t offset, uint64_t length);
  Task<Status> read(client::FileRef file, uint64_t length);
  Task<Status> sync(client::FileRef file);
  Task<Status> close(client::FileRef file);

 private:
  Waiter request() { return cpu_.spend(call_time_); }
  Task<Result<pb::CreateRequest>> prepare(InodeId directory, std::string name, uint32_t mode);

  client::Client& client_;
  Cpu& cpu_;
  Duration call_time_;
};

}  // namespace weft::sim
