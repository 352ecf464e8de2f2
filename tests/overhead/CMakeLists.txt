add_executable(overhead main.cc)
target_link_libraries(overhead PRIVATE weft_server)
