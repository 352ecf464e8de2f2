#pragma once

#include <functional>

#include "common/runtime/descriptor.h"
#include "common/runtime/pinned.h"
#include "common/runtime/result.h"
#include "meta/admin.pb.h"

// The file that "weft backup" writes. docs/metadata-format.md describes it.
namespace weft::check {

// The file appears under its name, whole and synced, or not at all.
class BackupWriter : Pinned {
 public:
  explicit BackupWriter(std::string path) : path_(std::move(path)) {}
  ~BackupWriter();

  Status open();
  Status add(const pb::BackupFrame& frame);
  Status finish();

  [[nodiscard]] uint64_t size() const { return size_; }

 private:
  Status write(std::string_view bytes);

  std::string path_;
  std::string draft_;
  Descriptor file_;
  uint64_t chain_ = 0;
  uint64_t size_ = 0;
};

// Visits the frames of records, each once it is verified, and gives the header. It fails unless the
// whole file is sound.
Result<pb::BackupFrame::Header> read_backup(
    const std::string& path, const std::function<Status(const pb::BackupFrame::Records&)>& visit);

}  // namespace weft::check
