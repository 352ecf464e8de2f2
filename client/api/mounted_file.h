#pragma once

#include "client/api/open_file.h"

// Files on a mount, which the kernel opens. Both fail with EXDEV on any other filesystem.
namespace weft::api {

Result<FileRef> open_mounted(const std::string& path, int flags, uint32_t mode);
Result<FileRef> share_mounted(int fd);

}  // namespace weft::api
