#include "tools/bench/workloads.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include "tools/bench/native.h"

namespace weft::bench {
namespace {

constexpr int create_flags = O_WRONLY | O_CREAT | O_EXCL;

// IO500's sizes, which fit no block or stripe.
constexpr uint64_t hard_record_bytes = 47008;
constexpr uint64_t hard_file_bytes = 3901;

FileSet large_file(const Context& context, int rank) {
  return files_of(rank, 1, scaled(context, 256) * Transfer::capacity);
}

// Transfers of one length within a file.
struct Pattern {
  uint64_t count = 0;
  uint64_t length = 0;
  std::function<uint64_t(uint64_t)> offset;
};

Pattern in_order(uint64_t bytes, uint64_t length) {
  return {bytes / length, length, [length](uint64_t i) { return i * length; }};
}

Status measure_transfers(const Context& context, std::string phase, const std::string& name,
                         int flags, const Pattern& pattern) {
  const bool writes = (flags & O_ACCMODE) == O_WRONLY;
  const std::string detail = fmt::format("{} transfers of {} bytes", pattern.count, pattern.length);
  return context.measure({std::move(phase), detail, true}, [&](Tally& tally) -> Status {
    WEFT_ASSIGN(const DataFile file, DataFile::open(context.root, name, flags));
    for (uint64_t i = 0; i < pattern.count; ++i) {
      WEFT_ASSIGN(const Duration taken,
                  writes ? file.write(pattern.offset(i), pattern.length, context.transfer)
                         : file.read(pattern.offset(i), pattern.length, context.transfer));
      tally.count(pattern.length, taken);
      WEFT_TRY(context.team.pulse());
    }
    return writes ? file.sync() : Status{};
  });
}

Status drop_caches(const Context& context, const FileSet& files) {
  for (uint64_t i = 0; i < files.count; ++i) {
    WEFT_ASSIGN(const DataFile file, DataFile::open(context.root, files.name(i), O_RDONLY));
    WEFT_TRY(file.drop_cache());
    WEFT_TRY(context.team.pulse());
  }
  return {};
}

Status checkpoint(const Context& context) {
  const FileSet own = large_file(context, context.team.rank());
  const Pattern pattern = in_order(own.bytes, Transfer::capacity);
  WEFT_TRY(measure_transfers(context, "checkpoint_write", own.name(0),
                             create_flags | context.direct, pattern));
  WEFT_TRY(drop_caches(context, own));
  return measure_transfers(context, "checkpoint_restore",
                           large_file(context, context.other).name(0), O_RDONLY | context.direct,
                           pattern);
}

Status stream(const Context& context) {
  WEFT_TRY(prepare(context, large_file(context, context.team.rank())));
  const FileSet theirs = large_file(context, context.other);
  return measure_transfers(context, "stream_read", theirs.name(0), O_RDONLY | context.direct,
                           in_order(theirs.bytes, mib));
}

Status random_reads(const Context& context) {
  WEFT_TRY(prepare(context, large_file(context, context.team.rank())));
  const FileSet theirs = large_file(context, context.other);
  std::mt19937_64 chance(context.other);
  for (const auto& [length, stride] : {std::pair{4 * kib, 128 * kib}, {128 * kib, 512 * kib}}) {
    // One block from each stride, so that none is read twice.
    std::vector<uint64_t> offsets(theirs.bytes / stride);
    for (size_t i = 0; i < offsets.size(); ++i) {
      offsets[i] = (i * stride) + round_down(chance() % stride, length);
    }
    std::ranges::shuffle(offsets, chance);
    WEFT_TRY(measure_transfers(context, fmt::format("random_read_{}k", length / kib),
                               theirs.name(0), O_RDONLY | context.direct,
                               {offsets.size(), length, [&](uint64_t i) { return offsets[i]; }}));
    WEFT_TRY(drop_caches(context, theirs));
  }
  return {};
}

Status ior_hard(const Context& context) {
  const auto records_of = [&context](int rank) {
    return Pattern{scaled(context, 4000), hard_record_bytes, [&context, rank](uint64_t i) {
                     return ((i * context.team.size()) + rank) * hard_record_bytes;
                   }};
  };
  const FileSet file{.prefix = "shared/"};
  WEFT_TRY(measure_transfers(context, "ior_hard_write", file.name(0), O_WRONLY | O_CREAT,
                             records_of(context.team.rank())));
  WEFT_TRY(drop_caches(context, file));
  return measure_transfers(context, "ior_hard_read", file.name(0), O_RDONLY,
                           records_of(context.other));
}

// One operation on a whole file, which gives the bytes that it moved.
using FileAction = Result<uint64_t> (*)(const Context&, const std::string& name, uint64_t bytes);

Result<uint64_t> write_file(const Context& context, const std::string& name, uint64_t bytes) {
  WEFT_ASSIGN(const DataFile file, DataFile::open(context.root, name, create_flags));
  if (bytes == 0) return 0;
  WEFT_TRY(file.write(0, bytes, context.transfer));
  WEFT_TRY(file.sync());
  return bytes;
}

Result<uint64_t> read_file(const Context& context, const std::string& name, uint64_t bytes) {
  WEFT_ASSIGN(const DataFile file, DataFile::open(context.root, name, O_RDONLY));
  WEFT_TRY(file.read(0, bytes, context.transfer));
  return bytes;
}

Result<uint64_t> stat_file(const Context& context, const std::string& name, uint64_t bytes) {
  const std::string path = context.root + "/" + name;
  struct stat found{};
  if (::stat(path.c_str(), &found) != 0) return fail_errno("cannot stat " + path);
  if (std::cmp_not_equal(found.st_size, bytes)) {
    return fail(EIO, "{} has {} bytes, not {}", path, found.st_size, bytes);
  }
  return 0;
}

Result<uint64_t> unlink_file(const Context& context, const std::string& name, uint64_t /*bytes*/) {
  const std::string path = context.root + "/" + name;
  if (::unlink(path.c_str()) != 0) return fail_errno("cannot remove " + path);
  return 0;
}

Status measure_files(const Context& context, std::string phase, const FileSet& files,
                     FileAction act) {
  const std::string detail = fmt::format("{} files of {} bytes", files.count, files.bytes);
  return context.measure({std::move(phase), detail}, [&](Tally& tally) -> Status {
    for (uint64_t i = 0; i < files.count; ++i) {
      const Instant start = now();
      WEFT_ASSIGN(const uint64_t bytes, act(context, files.name(i), files.bytes));
      tally.count(bytes, now() - start);
      WEFT_TRY(context.team.pulse());
    }
    return {};
  });
}

Status measure_listing(const Context& context, const FileSet& files) {
  const std::string path = context.root + "/" + files.prefix;
  return context.measure(
      {"list", fmt::format("{} names", files.count)}, [&](Tally& tally) -> Status {
        const std::unique_ptr<DIR, int (*)(DIR*)> directory(::opendir(path.c_str()), ::closedir);
        if (!directory) return fail_errno("cannot list " + path);
        for (Instant start = now(); const dirent* entry = ::readdir(directory.get());
             start = now()) {
          if (entry->d_name[0] != '.') tally.count(0, now() - start);
          WEFT_TRY(context.team.pulse());
        }
        if (tally.operations != files.count) {
          return fail(EIO, "{} lists {} names, not {}", path, tally.operations, files.count);
        }
        return {};
      });
}

Status small_files(const Context& context) {
  const auto files = [&](int rank) { return files_of(rank, scaled(context, 2000), 64 * kib); };
  WEFT_TRY(measure_files(context, "small_write", files(context.team.rank()), write_file));
  WEFT_TRY(drop_caches(context, files(context.team.rank())));
  return measure_files(context, "small_read", files(context.other), read_file);
}

Status metadata(const Context& context) {
  const auto files = [&](int rank) { return files_of(rank, scaled(context, 10000), 0); };
  WEFT_TRY(measure_files(context, "create", files(context.team.rank()), write_file));
  WEFT_TRY(measure_files(context, "stat", files(context.other), stat_file));
  WEFT_TRY(measure_listing(context, files(context.other)));
  return measure_files(context, "unlink", files(context.other), unlink_file);
}

Status mdtest_hard(const Context& context) {
  const auto files = [&](int rank) {
    return FileSet{fmt::format("shared/{}.", rank), scaled(context, 2000), hard_file_bytes};
  };
  WEFT_TRY(measure_files(context, "mdtest_hard_write", files(context.team.rank()), write_file));
  WEFT_TRY(drop_caches(context, files(context.team.rank())));
  WEFT_TRY(measure_files(context, "mdtest_hard_stat", files(context.other), stat_file));
  WEFT_TRY(measure_files(context, "mdtest_hard_read", files(context.other), read_file));
  return measure_files(context, "mdtest_hard_delete", files(context.other), unlink_file);
}

}  // namespace

uint64_t scaled(const Context& context, uint64_t count) {
  return std::max<int64_t>(1, std::llround(count * context.scale));
}

FileSet files_of(int rank, uint64_t count, uint64_t bytes) {
  return {fmt::format("{}/", rank), count, bytes};
}

Status prepare(const Context& context, const FileSet& files) {
  for (uint64_t i = 0; i < files.count; ++i) {
    WEFT_ASSIGN(const DataFile file, DataFile::open(context.root, files.name(i), create_flags));
    for (uint64_t at = 0; at < files.bytes; at += Transfer::capacity) {
      WEFT_TRY(file.write(at, std::min(Transfer::capacity, files.bytes - at), context.transfer));
      WEFT_TRY(context.team.pulse());
    }
    WEFT_TRY(file.sync());
    WEFT_TRY(file.drop_cache());
  }
  return {};
}

std::span<const Workload> workloads() {
  static constexpr Workload all[] = {{"checkpoint", checkpoint},
                                     {"stream", stream},
                                     {"random", random_reads},
                                     {"small", small_files},
                                     {"metadata", metadata},
                                     {"ior_hard", ior_hard},
                                     {"mdtest_hard", mdtest_hard},
                                     {"unet3d", train_unet3d, "training"},
                                     {"resnet50", train_resnet50, "training"},
                                     {"cosmoflow", train_cosmoflow, "training"},
                                     {"native", native_on_host, "libweft"},
                                     {"gpu", native_on_gpu, "libweft"}};
  return all;
}

}  // namespace weft::bench
