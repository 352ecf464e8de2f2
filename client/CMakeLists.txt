weft_library(weft_client core core/cache core/file core/names)
weft_export_folder(weft_client client)
target_link_libraries(weft_client PUBLIC weft_common)

weft_library(weft_fuse fuse fuse/trace)
target_compile_definitions(weft_fuse PRIVATE FUSE_USE_VERSION=314)
target_link_libraries(weft_fuse PUBLIC weft_client PRIVATE PkgConfig::fuse)

include(gpu/gpu.cmake)
include(api/api.cmake)
