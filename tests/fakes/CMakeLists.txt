weft_library(weft_fakes .)
weft_export_folder(weft_fakes tests)
target_link_libraries(weft_fakes PUBLIC weft_sim_core)
