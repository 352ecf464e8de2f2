#include "tools/commands/gpu_trial.h"

#include <fcntl.h>

#include <algorithm>
#include <random>

#include "client/api/owners.h"
#include "common/runtime/descriptor.h"

namespace weft::commands {
namespace {

using api::bytes_by;
using api::checked;

Status open_scratch(const TrialPlace& place, weft_cluster& cluster, weft_file& file) {
  if (!place.mounted) {
    WEFT_TRY(checked(weft_connect(place.path.c_str(), &cluster)));
    return checked(weft_open(cluster, "/", O_TMPFILE | O_RDWR, 0600, &file));
  }
  std::string name = place.path + "/.weft-gpu-check-XXXXXX";
  const Descriptor scratch(::mkostemp(name.data(), O_CLOEXEC));
  if (!scratch) return fail_errno("cannot write in " + place.path);
  ::unlink(name.c_str());
  return checked(weft_open_fd(scratch.get(), &file));
}

}  // namespace

Result<Trial> run_trial(const TrialPlace& place, gpu::OwnedMemory& memory) {
  api::OwnedCluster cluster;
  api::OwnedFile file;
  api::OwnedBuffer buffer;
  const size_t size = memory.span().size();
  WEFT_TRY(open_scratch(place, cluster.handle, file.handle));
  WEFT_TRY(checked(weft_register(memory.span().data(), size, 0, &buffer.handle)));

  std::string sent(size, '\0');
  std::ranges::generate(sent, std::mt19937(std::random_device()()));
  std::string received(size, '\0');
  const Trial before{bytes_by("direct"), bytes_by("staged")};
  WEFT_TRY(memory.write(0, sent));
  WEFT_TRY(checked(weft_write(file.handle, 0, buffer.handle, 0, size)));
  WEFT_TRY(memory.write(0, received));
  WEFT_TRY(checked(weft_read(file.handle, 0, buffer.handle, 0, size)));
  WEFT_TRY(memory.read(0, received));
  if (received != sent) return fail(EIO, "other bytes came back than were written");
  return Trial{bytes_by("direct") - before.direct_bytes, bytes_by("staged") - before.staged_bytes};
}

}  // namespace weft::commands
