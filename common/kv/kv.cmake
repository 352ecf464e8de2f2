add_library(weft_kv STATIC
  kv/rocks_database.cc kv/rocks_options.cc kv/rocks_store.cc kv/sync_mark.cc)
target_link_libraries(weft_kv PUBLIC weft_common PRIVATE PkgConfig::rocksdb)
