weft_proto_library(weft_server_proto server/store server/replication)
target_link_libraries(weft_server_proto PUBLIC weft_proto)

weft_library(weft_server . replication service sharing store)
weft_export_folder(weft_server server)
target_link_libraries(weft_server PUBLIC weft_common weft_server_proto)

pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(pugixml REQUIRED IMPORTED_TARGET pugixml)
weft_library(weft_s3 object)
weft_export_folder(weft_s3 server)
target_link_libraries(weft_s3
  PUBLIC weft_common
  PRIVATE weft_libcurl PkgConfig::crypto PkgConfig::pugixml)
