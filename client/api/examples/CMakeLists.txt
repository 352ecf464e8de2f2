cmake_minimum_required(VERSION 3.16)
project(columns C)

find_package(weft 0.1 REQUIRED)
add_executable(columns columns.c)
target_link_libraries(columns PRIVATE weft::weft)
