#pragma once

#include <string>

#include "client/api/weft.h"
#include "common/runtime/pinned.h"
#include "common/runtime/result.h"

// For our own programs, which call libweft through its C interface as any other would.
namespace weft::api {

inline Status checked(int64_t result) {
  if (result < 0) return fail(static_cast<int>(-result), "{}", weft_error());
  return {};
}

template <int (*release)(uint64_t)>
struct Owner : Pinned {
  ~Owner() {
    if (handle != 0) release(handle);
  }

  uint64_t handle = 0;
};

using OwnedCluster = Owner<weft_disconnect>;
using OwnedFile = Owner<weft_close>;
using OwnedBuffer = Owner<weft_unregister>;
using OwnedQueue = Owner<weft_queue_destroy>;

// Read and written by this process, on the path "host", "direct" or "staged".
inline uint64_t bytes_by(const std::string& path) {
  uint64_t read = 0;
  uint64_t written = 0;
  weft_counter((path + "_read_bytes").c_str(), &read);
  weft_counter((path + "_write_bytes").c_str(), &written);
  return read + written;
}

}  // namespace weft::api
