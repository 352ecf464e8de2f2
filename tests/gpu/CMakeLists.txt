add_library(weft_gpu_cluster STATIC local_cluster.cc)
target_compile_definitions(weft_gpu_cluster PRIVATE WEFT_PROGRAM="$<TARGET_FILE:weft>")
target_link_libraries(weft_gpu_cluster PUBLIC weft_gpu weft_fabric libweft)

# One process runs them all, since they share a cluster. tools/test runs them once more, in the
# Soft-RoCE guest.
add_executable(gpu_test main.cc allocation_test.cc fault_test.cc transfer_test.cc)
target_link_libraries(gpu_test PRIVATE weft_gpu_cluster GTest::gmock)
add_dependencies(gpu_test weft cuda_stand_in)

add_test(NAME Gpu.StagedOnTheStandIn COMMAND gpu_test)
add_test(NAME Gpu.OnARealDriver COMMAND gpu_test)
set_tests_properties(Gpu.StagedOnTheStandIn PROPERTIES TIMEOUT 300
  ENVIRONMENT "WEFT_TEST_GPU_PATH=staged;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/stand_in")
set_tests_properties(Gpu.OnARealDriver PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)

add_executable(gpu_bench bench.cc)
target_link_libraries(gpu_bench PRIVATE weft_gpu_cluster)
