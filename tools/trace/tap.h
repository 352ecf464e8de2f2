#pragma once

#include <functional>
#include <string>

#include "common/runtime/result.h"
#include "tools/host/loose_directory.h"
#include "tools/trace/record.h"

namespace weft::trace {

struct TapOptions {
  uint32_t sample = 1;  // Keeps one record in this many, by chance.
  bool calls = false;   // Also gives a record for each call to a server.
};

// The trace of one mount, which is on for as long as this lives, however its process ends. Root and
// the user who runs the mount see everything, and others their own operations. For one thread.
class Tap {
 public:
  // How often to read. The mount has room for some 70,000 records.
  static constexpr Duration interval = 20ms;

  // The path is anywhere on the mount. Fails with EOPNOTSUPP if it is on none, and with EBUSY if
  // the mount has all the readers that it allows.
  static Result<Tap> open(const std::string& path, TapOptions options = {});

  // Visits what has ended since the last call, and does not wait for more. Gives how many records
  // were dropped meanwhile, because the mount had no room for them. After the last records of a
  // mount that was unmounted, it fails with ENODEV. Let go then, since the mount waits for that.
  using Visitor = std::function<void(const Record&)>;
  Result<uint64_t> read(const Visitor& visit);

 private:
  explicit Tap(LooseDirectory directory) : directory_(std::move(directory)) {}

  LooseDirectory directory_;
  bool has_ended_ = false;
};

}  // namespace weft::trace
