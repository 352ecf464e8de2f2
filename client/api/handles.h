#pragma once

#include <mutex>
#include <set>
#include <tuple>
#include <unordered_map>

#include "client/api/cluster.h"
#include "client/api/job.h"

namespace weft::api {

// What the numbers of the C interface stand for. It is thread-safe, is never destroyed, and puts
// itself in order in a forked child.
class Handles : Pinned {
 public:
  static Handles& all();

  template <class T>
  uint64_t add(std::shared_ptr<T> object) {
    const std::scoped_lock lock(mutex_);
    table<T>().objects.emplace(++last_, std::move(object));
    return last_;
  }

  template <class T>
  Result<std::shared_ptr<T>> find(uint64_t handle) {
    const std::scoped_lock lock(mutex_);
    WEFT_ASSIGN(const auto entry, table<T>().find(handle));
    return entry->second;
  }

  // The object may live on in calls that are under way, except a buffer, which gives EBUSY.
  template <class T>
  Result<std::shared_ptr<T>> remove(uint64_t handle) {
    const std::scoped_lock lock(mutex_);
    WEFT_ASSIGN(const auto entry, table<T>().find(handle));
    if (std::is_same_v<T, RegisteredBuffer> && entry->second.use_count() > 1) {
      return fail(EBUSY, "a request is still using buffer {}", handle);
    }
    return std::move(table<T>().objects.extract(entry).mapped());
  }

 private:
  template <class T>
  struct Table {
    using Objects = std::unordered_map<uint64_t, std::shared_ptr<T>>;

    Result<typename Objects::iterator> find(uint64_t handle) {
      if (const auto found = objects.find(handle); found != objects.end()) return found;
      if (lost.contains(handle)) return fail(EBADF, "GPU memory does not survive fork()");
      return fail(EBADF, "{} is not the handle of {}", handle, kind);
    }

    const char* kind;
    Objects objects{};
    std::set<uint64_t> lost{};
  };

  Handles();

  template <class T>
  Table<T>& table() {
    return std::get<Table<T>>(tables_);
  }
  void renew_in_child();

  std::mutex mutex_;
  uint64_t last_ = 0;
  std::tuple<Table<Cluster>, Table<OpenFile>, Table<RegisteredBuffer>, Table<Queue>> tables_{
      {"a connected cluster"}, {"an open file"}, {"a registered buffer"}, {"a queue"}};
};

}  // namespace weft::api
