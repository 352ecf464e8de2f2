add_executable(stranger main.cc)
target_include_directories(stranger SYSTEM PRIVATE ${fabric_INCLUDE_DIRS})
target_link_libraries(stranger PRIVATE weft_fabric)
