weft_library(weft_disk disk)
target_link_libraries(weft_disk PUBLIC weft_common PRIVATE PkgConfig::uring)
