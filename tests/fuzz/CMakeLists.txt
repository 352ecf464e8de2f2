weft_proto_library(weft_fuzz_inputs tests/fuzz/targets)
target_link_libraries(weft_fuzz_inputs PUBLIC weft_proto)

weft_library(weft_fuzz_targets targets)
target_link_libraries(weft_fuzz_targets PUBLIC weft_client weft_fakes
  PRIVATE weft_cli weft_etcd weft_fuzz_inputs weft_meta weft_replay weft_s3 weft_server)

weft_test(fuzz_test weft_fuzz_targets)

# Only the fuzz preset can link it, but every build compiles it.
add_library(weft_fuzzer_main OBJECT program/main.cc)
target_link_libraries(weft_fuzzer_main PUBLIC weft_fuzz_targets)
if(WEFT_SANITIZE MATCHES "fuzzer")
  add_executable(weft_fuzzer)
  target_link_libraries(weft_fuzzer PRIVATE weft_fuzzer_main)
  target_link_options(weft_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
