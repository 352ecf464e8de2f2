find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The parts that need no cluster, apart so that their tests link no server.
weft_library(weft_cli cli paths host sizing)
weft_export_folder(weft_cli tools)
target_compile_definitions(weft_cli PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_cli
  PUBLIC weft_config
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
weft_export_folder(weft_cli client)  # For the names in fuse/control.h.

weft_library(weft_trace trace)
target_link_libraries(weft_trace PUBLIC weft_cli)

weft_library(weft_bench bench)
target_compile_definitions(weft_bench PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_bench PUBLIC weft_cli PRIVATE weft_api weft_gpu)

weft_library(weft_replay replay)
target_link_libraries(weft_replay PUBLIC weft_bench PRIVATE nlohmann_json::nlohmann_json)

weft_library(weft_checkpoint checkpoint)
target_link_libraries(weft_checkpoint PUBLIC weft_cli PRIVATE PkgConfig::xxhash)

weft_library(weft_top top)
target_link_libraries(weft_top PUBLIC weft_cli)

# The simulator. Its core needs no server, and the tests' fakes build on it.
weft_library(weft_sim_core sim/core)
weft_export_folder(weft_sim_core tools)
target_link_libraries(weft_sim_core PUBLIC weft_common)
weft_library(weft_sim sim)
target_link_libraries(weft_sim
  PUBLIC weft_sim_core weft_client weft_coordinator weft_meta weft_server)

weft_library(weft_doctor doctor)
target_link_libraries(weft_doctor PUBLIC weft_cli PRIVATE nlohmann_json::nlohmann_json)

# libmicrohttpd is loaded at run time, so only its headers are used here.
pkg_check_modules(microhttpd REQUIRED libmicrohttpd)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
weft_library(weft_exporter exporter)
target_compile_definitions(weft_exporter PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_include_directories(weft_exporter SYSTEM PRIVATE ${microhttpd_INCLUDE_DIRS})
target_link_libraries(weft_exporter
  PUBLIC weft_cli
  PRIVATE weft_fabric PkgConfig::prometheus ${CMAKE_DL_LIBS})

weft_library(weft_cluster cluster)
target_link_libraries(weft_cluster PUBLIC weft_cli weft_coordinator weft_disk weft_etcd weft_fabric
  weft_kv weft_meta weft_fuse weft_exporter)

pkg_check_modules(toml REQUIRED IMPORTED_TARGET tomlplusplus)
weft_library(weft_sweep sweep)
target_compile_definitions(weft_sweep PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_sweep
  PUBLIC weft_bench
  PRIVATE weft_cluster weft_sim PkgConfig::toml nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS check/*.cc commands/*.cc doctor/observe/*.cc tier/*.cc)
add_executable(weft main.cc ${sources})
weft_sees_libfabric(doctor/observe/node_check.cc)
target_precompile_headers(weft REUSE_FROM weft_precompiled)
target_link_libraries(weft PRIVATE weft_api weft_bench weft_checkpoint weft_cluster weft_doctor
  weft_gpu weft_replay weft_s3 weft_server weft_sim weft_sweep weft_top weft_trace)
