#include "tests/fuzz/targets/targets.h"

#include <google/protobuf/stubs/logging.h>

#include "common/runtime/log.h"

namespace weft::fuzz {

std::vector<Target> all_targets() {
  return {wire(),       records(), config(), layout(), stripe_flags(),
          etcd_reply(), s3_text(), acl(),    key(),    trace_file()};
}

void silence_logs() {
  log::set_level(log::Level::off);
  google::protobuf::SetLogHandler(nullptr);
}

}  // namespace weft::fuzz
