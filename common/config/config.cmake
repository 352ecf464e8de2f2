pkg_check_modules(toml REQUIRED IMPORTED_TARGET tomlplusplus)

weft_library(weft_config config)
target_link_libraries(weft_config PUBLIC weft_common PRIVATE PkgConfig::toml)
