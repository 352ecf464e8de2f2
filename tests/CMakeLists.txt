find_package(GTest REQUIRED)
include(GoogleTest)

weft_precompile(weft_tests_precompiled <gmock/gmock.h>)
target_link_libraries(weft_tests_precompiled PRIVATE GTest::gmock)

set(test_seconds 300)
if(WEFT_SANITIZE)
  set(test_seconds 3000)
endif()

# A test program of the .cc files in the current folder, linked with the given libraries.
function(weft_test target)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${target} ${sources})
  target_precompile_headers(${target} REUSE_FROM weft_tests_precompiled)
  target_link_libraries(${target} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT ${test_seconds})
endfunction()

file(GLOB_RECURSE lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
