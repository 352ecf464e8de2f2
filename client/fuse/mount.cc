#include "client/fuse/mount.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "client/core/processes.h"
#include "client/fuse/connection.h"
#include "client/fuse/kernel_read_ahead.h"
#include "common/runtime/log.h"

namespace weft::fuse {
namespace {

constexpr size_t entry_threads = 2;
constexpr size_t job_threads = 2;
constexpr size_t page_threads = 16;  // Each may be stuck behind a read from a silent server.

Status widen_read_ahead(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return fail_errno("the new mount does not answer");
  std::ofstream(kernel_read_ahead_file(major(status.st_dev), minor(status.st_dev)))
      << kernel_read_ahead_kb;
  return {};
}

pb::MountInfo describe(const Endpoint& endpoint, const MountOptions& options) {
  pb::MountInfo info;
  info.set_cluster(endpoint.self().cluster);
  info.set_coordinator(options.coordinators.front());
  info.mutable_other_coordinators()->Add(options.coordinators.begin() + 1,
                                         options.coordinators.end());
  info.set_provider(endpoint.transport().provider());
  info.set_pass(endpoint.self().key.pass().text());
  info.set_keys(options.keys);
  info.set_pid(::getpid());
  info.set_metrics(options.metrics);
  info.set_cache_dir(options.cache.dir);
  info.set_cache_trouble(options.cache.trouble);
  info.set_deadline_ms(options.settings.deadline / 1ms);
  return info;
}

class Mount : Pinned {
 public:
  Mount(EventLoop& loop, ClusterView& cluster, Notifier::Pools pools, BlockingPool& job_pool,
        const MountOptions& options)
      : options_(options),
        pool_(*pools.pages),
        kernel_(pools, std::bind_front(&Mount::finish_closes, this)),
        client_(cluster, options.settings, kernel_, client::this_process(options.path)),
        jobs_(job_pool),
        filesystem_(client_, kernel_, jobs_, describe(cluster.endpoint(), options),
                    options.read_only),
        connection_(loop, client_.targets, kernel_, filesystem_) {}

  Task<Status> run(Task<> stopped) {
    for (const Sibling reactor : options_.carriers)
      co_await client_.targets.carriers().add(reactor);
    if (options_.cache.disk != nullptr) co_await open_cache();
    WEFT_CO_TRY(co_await client_.start());
    const Status served = co_await serve(std::move(stopped));
    // An invalidation may be waiting for a request, so those are served until the last has ended.
    co_await kernel_.notifier.disconnect();
    connection_.close();
    const Status finished = co_await client_.stop();
    co_return served ? finished : served;
  }

 private:
  Task<> open_cache() {
    client_.data_cache = std::make_unique<client::DataCache>(
        client_.targets, *options_.cache.disk,
        client::CacheStore::Shape{.cluster = client_.cluster.endpoint().self().cluster,
                                  .size_bytes = options_.cache.size_bytes,
                                  .index_bytes = options_.settings.client_cache_index});
    return client_.data_cache->open();
  }

  Task<Status> serve(Task<> stopped) {
    if (const Status found = co_await find_top(); !found) {
      co_return fail(found.error().code, "cannot mount the directory /{}: {}",
                     std::filesystem::path(options_.subdir).relative_path().string(),
                     found.error().message());
    }
    WEFT_CO_TRY(connection_.mount(options_.path, options_.source,
                                  options_.read_only || client_.key.rights().read_only));
    WEFT_CO_TRY(co_await connection_.ready());
    WEFT_CO_TRY(co_await pool_.run([path = options_.path] { return widen_read_ahead(path); }));
    log::info("mounted {} over {}", options_.path,
              client_.cluster.endpoint().transport().provider());
    if (options_.on_mounted) options_.on_mounted();
    spawn(end_after(std::move(stopped)));
    co_await connection_.ended();
    co_return {};
  }

  Task<Status> find_top() {
    WEFT_CO_TRY(co_await client_.metadata.inode(client_.root));
    for (const auto& name : std::filesystem::path(options_.subdir).relative_path()) {
      if (name.empty() || name == ".") continue;
      if (name == "..") co_return fail(EINVAL, R"(its path may not have "..")");
      WEFT_CO_ASSIGN(const auto found, co_await client_.metadata.lookup(client_.root, name));
      if (!S_ISDIR(found.inode->mode())) co_return fail(ENOTDIR);
      client_.root = InodeId{found.inode->id()};
    }
    kernel_.notifier.set_root(client_.root);
    co_return {};
  }

  // A RELEASE comes after its close has returned, so it may still be in the kernel's queue.
  Task<> finish_closes(InodeId inode) {
    co_await yield();
    connection_.drain();
    co_await filesystem_.await_closes(inode);
  }

  Task<> end_after(Task<> stopped) {
    co_await stopped;
    connection_.end();
  }

  const MountOptions& options_;
  BlockingPool& pool_;
  KernelCaches kernel_;
  client::Client client_;
  JobFinder jobs_;
  Filesystem filesystem_;
  Connection connection_;
};

}  // namespace

Status check_fuse() {
  if (const Descriptor device(::open("/dev/fuse", O_RDWR | O_CLOEXEC)); device) return {};
  if (errno == EACCES || errno == EPERM) {
    return fail(errno,
                "this user may not open /dev/fuse; as root, run \"chmod 666 /dev/fuse\", or give "
                "the container \"--device /dev/fuse --cap-add SYS_ADMIN\"");
  }
  return fail(errno,
              "there is no /dev/fuse; as root, run \"modprobe fuse\", or give the container "
              "\"--device /dev/fuse --cap-add SYS_ADMIN\"");
}

Status run_mount(EventLoop& loop, ClusterView& cluster, const MountOptions& options,
                 Task<> stopped) {
  WEFT_ASSIGN(const auto entries, BlockingPool::create(loop, entry_threads));
  WEFT_ASSIGN(const auto pages, BlockingPool::create(loop, page_threads));
  WEFT_ASSIGN(const auto jobs, BlockingPool::create(loop, job_threads));
  Mount mount(loop, cluster, {.entries = entries.get(), .pages = pages.get()}, *jobs, options);
  Status status = loop.run(mount.run(std::move(stopped)));
  loop.reactor().destroy_tasks();
  return status;
}

}  // namespace weft::fuse
