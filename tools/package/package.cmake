# What `cmake --install` adds to libweft, and the .deb that `cpack` makes of it all.
include(GNUInstallDirs)
set(package_dir ${CMAKE_CURRENT_LIST_DIR})
set(made ${PROJECT_BINARY_DIR}/package)

function(weft_unit role description)
  configure_file(${package_dir}/weft@.service.in ${made}/weft-${role}@.service @ONLY)
  install(FILES ${made}/weft-${role}@.service DESTINATION lib/systemd/system)
endfunction()
weft_unit(coordinator "coordinator")
weft_unit(etcd "etcd member")
weft_unit(meta "metadata server")
weft_unit(storage "storage server")

install(TARGETS weft)
file(CREATE_LINK ../${CMAKE_INSTALL_BINDIR}/weft ${made}/mount.weft SYMBOLIC)
install(FILES ${made}/mount.weft TYPE SBIN)

# The program that is being installed describes itself.
install(CODE "set(weft [[$<TARGET_FILE:weft>]])\nset(share [[${made}/share]])")
install(SCRIPT ${package_dir}/describe.cmake)
install(DIRECTORY ${made}/share/ TYPE DATA)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/tools/monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/weft)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Weft project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "parallel filesystem for GPU training")
set(CPACK_PACKAGE_DESCRIPTION "The servers, the FUSE client, the weft command and libweft.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# No linker knows of these: libraries that are loaded at run time, and programs that are run.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "fuse3, libcurl4, libfabric1 (>= 1.17), libmicrohttpd12, openssl")
# Only coordinators need etcd, and its package starts one of its own.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "etcd-server")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
  ${package_dir}/postinst ${package_dir}/prerm ${package_dir}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
