#include "client/api/weft.h"

#include "client/api/batch.h"
#include "client/api/counters.h"
#include "client/api/handles.h"
#include "client/api/mounted_file.h"
#include "client/api/threads.h"

namespace weft::api {
namespace {

constexpr uint32_t max_queue_depth = 1 << 20;

// Without a destructor, so that it can still be used while its thread or the process is ending.
thread_local std::array<char, 1024> last_cause{};

// The errnos that describe the cluster are EIO to a program, as they are on a mount.
int report(const Error& error) {
  last_cause[error.message().copy(last_cause.data(), last_cause.size() - 1)] = '\0';
  constexpr std::array internal{EBADMSG, ECONNRESET, EHOSTUNREACH, EKEYEXPIRED, EREMCHG, ETIMEDOUT};
  return std::ranges::count(internal, error.code) > 0 ? -EIO : -error.code;
}

// Makes a call for C: a number comes back as it is, a plain success as 0.
auto guarded(auto call) {
  constexpr bool plain = std::is_same_v<decltype(call()), Status>;
  using Number = std::conditional_t<plain, int, int64_t>;
  try {
    const auto result = call();
    if (!result) return Number{report(result.error())};
    if constexpr (plain) {
      return Number{0};
    } else {
      return static_cast<Number>(*result);
    }
  } catch (const std::bad_alloc&) {
    return Number{report({.code = ENOMEM})};
  } catch (const std::system_error& error) {
    return Number{report({.code = error.code().value(), .cause = error.what()})};
  }
}

Status given(const void* pointer, const char* name) {
  if (pointer == nullptr) return fail(EINVAL, "{} is NULL", name);
  return {};
}

// Gives out a handle for the object that `make` gives.
int create(uint64_t* handle, auto make) {
  return guarded([&]() -> Status {
    WEFT_TRY(given(handle, "the place for the handle"));
    *handle = 0;
    WEFT_ASSIGN(auto object, make());
    *handle = Handles::all().add(std::move(object));
    return {};
  });
}

int create_file(weft_file* handle, auto open) {
  return create(handle, [&]() -> Result<FileRef> {
    WEFT_ASSIGN(FileRef file, open());
    return Engine::closing_aside(std::move(file));
  });
}

template <class T>
auto with(uint64_t handle, auto use) {
  return guarded([&]() -> std::invoke_result_t<decltype(use), const std::shared_ptr<T>&> {
    WEFT_ASSIGN(const auto object, Handles::all().find<T>(handle));
    return use(object);
  });
}

template <class T>
int destroy(uint64_t handle, auto finish) {
  return guarded([&]() -> Status {
    WEFT_ASSIGN(const auto object, Handles::all().remove<T>(handle));
    finish(*object);
    return {};
  });
}

int64_t transfer(const weft_request& request) {
  return guarded([&]() -> Result<uint64_t> {
    const auto queue = std::make_shared<Queue>(1);
    WEFT_TRY(submit_batch(queue, {&request, 1}));
    return std::move(queue->take(1, 1, std::nullopt).front().bytes);
  });
}

}  // namespace
}  // namespace weft::api

using namespace weft;
using namespace weft::api;

const char* weft_version() { return WEFT_VERSION; }

const char* weft_error() { return last_cause.data(); }

int weft_connect(const char* config_path, weft_cluster* cluster) {
  return create(cluster, [&]() -> Result<std::shared_ptr<Cluster>> {
    WEFT_TRY(given(config_path, "the config's path"));
    return Cluster::connect(config_path);
  });
}

int weft_disconnect(weft_cluster cluster) {
  return destroy<Cluster>(cluster, [](Cluster&) {});
}

int weft_open(weft_cluster cluster, const char* path, int flags, uint32_t mode, weft_file* file) {
  return create_file(file, [&]() -> Result<FileRef> {
    WEFT_TRY(given(path, "the path"));
    if ((flags & (O_APPEND | O_PATH | O_DSYNC)) != 0 || (flags & O_ACCMODE) == O_ACCMODE) {
      return fail(EINVAL, "libweft opens to read or write, without O_APPEND, O_SYNC or O_PATH");
    }
    if (cluster == 0) return open_mounted(path, flags, mode);
    WEFT_ASSIGN(const auto found, Handles::all().find<Cluster>(cluster));
    return found->open(path, flags, mode);
  });
}

int weft_open_fd(int fd, weft_file* file) {
  return create_file(file, [fd] { return share_mounted(fd); });
}

int64_t weft_size(weft_file file) {
  return with<OpenFile>(file, [](const FileRef& open) { return open->size(); });
}

int weft_truncate(weft_file file, uint64_t size) {
  return with<OpenFile>(file, [size](const FileRef& open) -> Status {
    WEFT_TRY(open->check_open_for(Direction::write));
    if (size > max_file_size) return fail(EFBIG, "a file has at most {} bytes", max_file_size);
    return open->truncate(size);
  });
}

int weft_sync(weft_file file) {
  return with<OpenFile>(file, [](const FileRef& open) { return open->sync(); });
}

int weft_close(weft_file file) {
  return destroy<OpenFile>(file, [](OpenFile&) {});
}

int weft_register(void* memory, size_t size, uint32_t flags, weft_buffer* buffer) {
  return create(buffer, [&]() -> Result<std::shared_ptr<RegisteredBuffer>> {
    if ((flags & ~uint32_t{WEFT_STRICT | WEFT_SOURCE_ONLY | WEFT_SYNCHRONIZED}) != 0) {
      return fail(EINVAL, "a buffer has no flags {:#x}", flags);
    }
    if (size > INTPTR_MAX || reinterpret_cast<uintptr_t>(memory) > UINTPTR_MAX - size) {
      return fail(EFAULT, "there are no {} bytes of memory at {}", size, memory);
    }
    WEFT_ASSIGN(auto adopted, adopt_memory({static_cast<char*>(memory), size}, flags));
    return std::make_shared<RegisteredBuffer>(std::move(adopted), size,
                                              (flags & WEFT_SOURCE_ONLY) != 0);
  });
}

int weft_unregister(weft_buffer buffer) {
  return destroy<RegisteredBuffer>(
      buffer, [](RegisteredBuffer& removed) { Threads::current().detach(removed.memory.get()); });
}

int64_t weft_read(weft_file file, uint64_t offset, weft_buffer buffer, uint64_t buffer_offset,
                  uint64_t length) {
  return transfer({WEFT_READ, 0, file, buffer, offset, buffer_offset, length, 1, 0, 0});
}

int64_t weft_write(weft_file file, uint64_t offset, weft_buffer buffer, uint64_t buffer_offset,
                   uint64_t length) {
  return transfer({WEFT_WRITE, 0, file, buffer, offset, buffer_offset, length, 1, 0, 0});
}

int weft_queue_create(uint32_t depth, weft_queue* queue) {
  return create(queue, [depth]() -> Result<std::shared_ptr<Queue>> {
    if (depth == 0 || depth > max_queue_depth) {
      return fail(EINVAL, "a queue's depth is from 1 to {}, and {} is not", max_queue_depth, depth);
    }
    return std::make_shared<Queue>(depth);
  });
}

int weft_submit(weft_queue queue, const weft_request* requests, size_t count) {
  return with<Queue>(queue, [&](const std::shared_ptr<Queue>& found) -> Status {
    if (count > 0) WEFT_TRY(given(requests, "the list of requests"));
    if (count > found->depth()) {
      return fail(EAGAIN, "a queue of depth {} cannot take {} requests", found->depth(), count);
    }
    return submit_batch(found, {requests, count});
  });
}

int weft_wait(weft_queue queue, weft_completion* completions, size_t least, size_t most,
              int timeout_ms) {
  return static_cast<int>(
      with<Queue>(queue, [&](const std::shared_ptr<Queue>& found) -> Result<size_t> {
        if (most > 0) WEFT_TRY(given(completions, "the place for completions"));
        if (least > most) return fail(EINVAL, "cannot wait for {} of at most {}", least, most);
        std::optional<Duration> timeout;
        if (timeout_ms >= 0) timeout = std::chrono::milliseconds(timeout_ms);
        size_t count = 0;
        for (const auto& [tag, bytes] : found->take(least, most, timeout)) {
          completions[count++] = {tag,
                                  bytes ? static_cast<int64_t>(*bytes) : report(bytes.error())};
        }
        return count;
      }));
}

int weft_queue_destroy(weft_queue queue) {
  return destroy<Queue>(queue, [](Queue& removed) { removed.close(); });
}

const char* weft_counter_name(size_t index) {
  return index < counter_names.size() ? counter_names[index] : nullptr;
}

int weft_counter(const char* name, uint64_t* value) {
  return guarded([&]() -> Status {
    WEFT_TRY(given(name, "the name"));
    WEFT_TRY(given(value, "the place for the value"));
    const auto* found = std::ranges::find(counter_names, std::string_view(name));
    if (found == counter_names.end()) return fail(ENOENT, "there is no counter \"{}\"", name);
    *value = counters[found - counter_names.begin()];
    return {};
  });
}
