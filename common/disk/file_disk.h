#pragma once

#include <array>
#include <memory>
#include <string>

#include "common/disk/disk.h"
#include "common/disk/ring.h"
#include "common/runtime/descriptor.h"

namespace weft {

// A disk made of a few sparse files in a directory, with O_DIRECT where the filesystem has it.
//
// ext4 and xfs drain a file's direct I/O to reserve or punch in it. So the zones are dealt round
// the files, and the next zone is reserved in one file while writes stream into another.
class FileDisk final : public Disk {
 public:
  static constexpr size_t file_count = 8;

  // Makes the directory if need be. The files in it wait for attach().
  static Result<std::unique_ptr<FileDisk>> open(Ring& ring, const std::string& dir);

  Task<Status> attach() override;
  void expect_reuse(std::span<char> memory) override;
  Task<Status> read(uint64_t offset, std::span<char> into) override;
  Task<Status> write(uint64_t offset, std::span<const char> bytes) override;
  Task<Status> sync() override;
  Task<Status> reserve(uint64_t offset, uint64_t length) override;
  Task<Status> punch(uint64_t offset, uint64_t length) override;

  [[nodiscard]] Result<uint64_t> size() const override;
  [[nodiscard]] Result<DiskSpace> space() const override;
  [[nodiscard]] uint64_t filesystem() const override { return filesystem_; }
  [[nodiscard]] bool direct_io() const override { return direct_io_; }

 private:
  struct File {
    std::string path;
    Descriptor descriptor;
    RingTables::Registration registration;
    bool dirty = true;  // An earlier process may have left writes unsynced.
  };

  FileDisk(Ring& ring, std::string dir, Descriptor directory, uint64_t filesystem);

  File& file_at(uint64_t offset) { return files_[(offset / zone_size) % file_count]; }
  Ring::Request request_at(Ring::Call call, uint64_t offset, uint64_t length);
  Task<Status> open_file(File* file);
  Task<Status> sync_file(File* file);
  Task<Status> change_space(Ring::Call call, uint64_t offset, uint64_t length);

  Ring& ring_;
  std::string dir_;
  Descriptor directory_;
  uint64_t filesystem_;
  bool direct_io_ = true;
  std::array<File, file_count> files_;
  std::map<const char*, RingTables::Registration> reused_;
};

}  // namespace weft
