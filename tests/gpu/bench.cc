// A short benchmark for a GPU machine without FUSE, where "weft bench --gpu" cannot run. Host
// memory is measured beside the GPU's, since the servers on the same machine limit both.

#include <fcntl.h>

#include <algorithm>
#include <random>

#include "client/api/owners.h"
#include "client/gpu/allocation.h"
#include "common/runtime/clock.h"
#include "common/runtime/units.h"
#include "local_cluster.h"

namespace weft::gpu {
namespace {

constexpr size_t size = 512 * mib;
constexpr uint32_t servers = 4;
constexpr int runs = 5;

using api::checked;

// The median of the runs.
Status measure(std::string_view what, weft_file file, std::span<char> memory, bool writing) {
  const uint64_t before = api::bytes_by("direct");
  weft_buffer buffer = 0;
  WEFT_TRY(checked(weft_register(memory.data(), size, 0, &buffer)));
  std::vector<double> rates;
  for (int run = 0; run < runs; ++run) {
    const Instant start = SystemClock().now();
    WEFT_TRY(checked((writing ? weft_write : weft_read)(file, 0, buffer, 0, size)));
    if (writing) WEFT_TRY(checked(weft_sync(file)));
    rates.push_back(double{size} / mib / in_seconds(SystemClock().now() - start));
  }
  std::ranges::sort(rates);
  fmt::print("{:<28} {:>6.0f} MiB/s, {}% direct\n", what, rates[runs / 2],
             100 * (api::bytes_by("direct") - before) / (runs * size));
  return checked(weft_unregister(buffer));
}

Status run() {
  const LocalCluster cluster(servers);
  WEFT_ASSIGN(const auto gpu, OwnedMemory::allocate(0, size));
  weft_cluster connection = 0;
  weft_file file = 0;
  WEFT_TRY(checked(weft_connect(cluster.config().c_str(), &connection)));
  WEFT_TRY(checked(weft_open(connection, "/", O_TMPFILE | O_RDWR, 0600, &file)));
  std::string data(size, '\0');
  std::ranges::generate(data, std::minstd_rand());
  std::string back(size, '\0');

  fmt::print("{} MiB on {} servers of this machine; medians of {} runs\n", size / mib, servers,
             runs);
  WEFT_TRY(measure("Write and sync from the host", file, data, true));
  WEFT_TRY(measure("Read to the GPU", file, gpu->span(), false));
  WEFT_TRY(checked(weft_truncate(file, 0)));
  WEFT_TRY(measure("Write and sync from the GPU", file, gpu->span(), true));
  WEFT_TRY(measure("Read to the host", file, back, false));
  if (back != data) return fail(EIO, "other bytes came back than were written");
  WEFT_TRY(checked(weft_close(file)));
  return checked(weft_disconnect(connection));
}

}  // namespace
}  // namespace weft::gpu

int main() {
  const weft::Status status = weft::gpu::run();
  if (!status) fmt::print(stderr, "gpu_bench: {}\n", status.error().message());
  return status ? 0 : 1;
}
