# One program for the folders that have no list of their own.
weft_test(common_test weft_fabric weft_fakes)
file(GLOB sources CONFIGURE_DEPENDS fabric/*.cc layout/*.cc metrics/*.cc posix/*.cc rpc/*.cc
  runtime/*.cc trust/*.cc)
target_sources(common_test PRIVATE ${sources})
weft_sees_libfabric(fabric/fabric_test.cc)
# libfabric is loaded at run time, and must find the connect() of fabric_test.cc.
target_link_options(common_test PRIVATE LINKER:--export-dynamic-symbol=connect)

add_executable(fabric_echo_peer fabric/echo_peer/main.cc)
target_link_libraries(fabric_echo_peer PRIVATE weft_fabric)
add_dependencies(common_test fabric_echo_peer)
target_compile_definitions(common_test PRIVATE ECHO_PEER="$<TARGET_FILE:fabric_echo_peer>")
