# build/stand_in/libcuda.so.1. It has no sanitizer, since any program may have it preloaded.
add_library(cuda_stand_in SHARED driver.cc gpu.cc peer_memory.cc)
weft_export_folder(cuda_stand_in client)
target_compile_options(cuda_stand_in PRIVATE -fno-sanitize=all)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
