#pragma once

#include <sys/mount.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "common/runtime/descriptor.h"
#include "common/runtime/pinned.h"
#include "common/runtime/result.h"

namespace weft {

// An empty directory, removed with all in it.
class ScratchDir : Pinned {
 public:
  ScratchDir() : path_(std::filesystem::temp_directory_path() / "weft-test-XXXXXX") {
    WEFT_ASSERT(::mkdtemp(path_.data()) != nullptr);
  }
  ~ScratchDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A new filesystem that is attached nowhere, so that it goes with its descriptor however the test
// ends. Making one takes CAP_SYS_ADMIN.
class ScratchFilesystem {
 public:
  explicit ScratchFilesystem(const char* type, const char* size = nullptr) {
    const Descriptor context(::fsopen(type, FSOPEN_CLOEXEC));
    if (size != nullptr && ::fsconfig(context.get(), FSCONFIG_SET_STRING, "size", size, 0) != 0) {
      return;
    }
    if (::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) return;
    mount_ = Descriptor(::fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
  }

  explicit operator bool() const { return static_cast<bool>(mount_); }
  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", mount_.get()); }

 private:
  Descriptor mount_;
};

// What the files under a directory take from their filesystem.
inline uint64_t bytes_taken_in(const std::string& dir) {
  uint64_t bytes = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(dir)) {
    struct stat status{};
    if (::stat(file.path().c_str(), &status) == 0) bytes += status.st_blocks * 512;
  }
  return bytes;
}

}  // namespace weft
