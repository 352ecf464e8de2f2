weft_proto_library(weft_meta_records meta meta/replication)
target_link_libraries(weft_meta_records PUBLIC weft_proto)

weft_library(weft_meta . access admin coherence data ops placement quota replication store
  transaction)
weft_export_folder(weft_meta meta)
target_link_libraries(weft_meta PUBLIC weft_common weft_meta_records)

weft_library(weft_coordinator coordinator)
weft_export_folder(weft_coordinator meta)
target_link_libraries(weft_coordinator PUBLIC weft_common)

find_package(nlohmann_json REQUIRED)
weft_proto_library(weft_etcd_records meta/etcd)
weft_library(weft_etcd etcd)
target_link_libraries(weft_etcd
  PUBLIC weft_coordinator weft_libcurl
  PRIVATE weft_etcd_records nlohmann_json::nlohmann_json)
