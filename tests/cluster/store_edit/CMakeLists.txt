add_executable(store_edit main.cc)
target_link_libraries(store_edit PRIVATE weft_kv)
