weft_proto_library(weft_proto common/proto)

weft_library(weft_common runtime metrics trust rpc layout cluster posix)
target_sources(weft_common PRIVATE fabric/buffer_pool.cc kv/identity.cc)
weft_export_folder(weft_common common)
target_link_libraries(weft_common
  PUBLIC weft_proto fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::sodium PkgConfig::xxhash)

# The real side of each seam, apart so that a user of one does not link the others.
include(fabric/fabric.cmake)
include(kv/kv.cmake)
include(disk/disk.cmake)
include(config/config.cmake)
include(http/http.cmake)
