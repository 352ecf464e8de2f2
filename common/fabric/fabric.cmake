# libfabric is loaded at run time, so only its headers are used here.
add_library(weft_fabric STATIC
  fabric/fabric_endpoint.cc fabric/fabric_peers.cc fabric/fabric_transport.cc fabric/providers.cc
  fabric/gpu_registration.cc fabric/probe.cc fabric/socket_address.cc)
target_include_directories(weft_fabric SYSTEM PRIVATE ${fabric_INCLUDE_DIRS})
target_link_libraries(weft_fabric PUBLIC weft_common PRIVATE ${CMAKE_DL_LIBS})

# For a file elsewhere that sees those headers. The rest of its target compiles the same with any.
function(weft_sees_libfabric source)
  list(TRANSFORM fabric_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE options)
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS ${options})
endfunction()
