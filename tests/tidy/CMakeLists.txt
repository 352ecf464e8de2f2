# tools/lint builds this, against the headers of the Clang that it then loads it into.
file(REAL_PATH ${CMAKE_CXX_COMPILER} compiler)
cmake_path(GET compiler PARENT_PATH programs)
add_library(tidy_plugin MODULE EXCLUDE_FROM_ALL own_code.cc)
target_include_directories(tidy_plugin SYSTEM PRIVATE ${programs}/../include)
set_target_properties(tidy_plugin PROPERTIES CXX_STANDARD 17)
