# build/stand_in/libnvidia-ml.so.1, for test_doctor.py.
add_library(nvml_stand_in SHARED nvml.cc)
target_include_directories(nvml_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(nvml_stand_in PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
