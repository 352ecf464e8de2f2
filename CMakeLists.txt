cmake_minimum_required(VERSION 3.25)
project(weft VERSION 0.1.0 LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 19)
  message(FATAL_ERROR "Weft needs Clang 19 or later (g++ 12 miscompiles coroutines), not "
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Run: cmake --preset release --fresh")
endif()

option(WEFT_TESTS "Build the tests" ON)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

add_compile_options(-fPIC "SHELL:-Xclang -fno-pch-timestamp")
add_compile_options(-Wall -Wextra -Wshadow -Wimplicit-fallthrough -Werror
  -Wno-missing-designated-field-initializers -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(-fuse-ld=lld -Wl,--as-needed)
if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(fabric REQUIRED libfabric>=1.17)
pkg_check_modules(fuse REQUIRED IMPORTED_TARGET fuse3>=3.14)
pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Each folder's headers are reachable only through a link that its library exports, so code that
# includes a folder it may not use does not compile.
function(weft_export_folder target folder)
  set(root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# Headers that nearly every file includes. Compiling them once halves the time of a build.
function(weft_precompile target)
  file(CONFIGURE OUTPUT ${target}.cc CONTENT "")
  add_library(${target} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${target}.cc)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <coroutine> <deque> <expected>
    <functional> <map> <memory> <optional> <set> <span> <string> <thread> <vector> <fmt/format.h>
    <google/protobuf/extension_set.h> <google/protobuf/generated_message_util.h> ${ARGN})
endfunction()
weft_precompile(weft_precompiled)

# A library of the .cc files in the given folders below the current one.
function(weft_library target)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${target} STATIC ${sources})
  target_precompile_headers(${target} REUSE_FROM weft_precompiled)
endfunction()

# A library of the .proto files in the folders, given from the project's root.
function(weft_proto_library target)
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  list(TRANSFORM ARGN REPLACE ".+" ${PROJECT_SOURCE_DIR}/\\0/*.proto OUTPUT_VARIABLE patterns)
  file(GLOB protos CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
  add_library(${target} STATIC)
  foreach(proto IN LISTS protos)
    string(REGEX REPLACE "proto$" "pb" stem ${out}/${proto})
    add_custom_command(OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${out} ${proto}
      DEPENDS ${PROJECT_SOURCE_DIR}/${proto})
    target_sources(${target} PRIVATE ${stem}.cc)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC ${out})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf-lite)
endfunction()

add_subdirectory(common)
add_subdirectory(meta)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(tools)
if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(tools/package/package.cmake)
