include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The weft program links this, so that it needs no libweft.so beside it.
weft_library(weft_api api)
target_compile_definitions(weft_api PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft_api PUBLIC weft_client PRIVATE weft_config weft_fabric weft_gpu)

# It is never unloaded, since its threads run until the process exits.
set(exports ${CMAKE_CURRENT_LIST_DIR}/weft.map)
add_library(libweft SHARED $<TARGET_OBJECTS:weft_api>)
target_link_libraries(libweft PRIVATE weft_api)
target_link_options(libweft PRIVATE -Wl,--version-script=${exports},-z,nodelete,--gc-sections)
target_include_directories(libweft INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(libweft PROPERTIES OUTPUT_NAME weft EXPORT_NAME weft
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports} PUBLIC_HEADER api/weft.h
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_PREFIX})
configure_file(api/weft.pc.in weft.pc @ONLY)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMajorVersion)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
install(TARGETS libweft EXPORT weft LIBRARY COMPONENT libweft PUBLIC_HEADER COMPONENT libweft)
install(EXPORT weft FILE weft-config.cmake NAMESPACE weft:: DESTINATION ${package}
  COMPONENT libweft)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weft-config-version.cmake DESTINATION ${package}
  COMPONENT libweft)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT libweft)
