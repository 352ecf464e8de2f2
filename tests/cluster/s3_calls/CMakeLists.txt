find_package(nlohmann_json REQUIRED)
add_executable(s3_calls main.cc)
target_link_libraries(s3_calls PRIVATE weft_s3 nlohmann_json::nlohmann_json)
