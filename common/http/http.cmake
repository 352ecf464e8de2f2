# libcurl is loaded at run time, so only its headers are used here.
pkg_check_modules(curl REQUIRED libcurl)

weft_library(weft_libcurl http)
target_include_directories(weft_libcurl SYSTEM PUBLIC ${curl_INCLUDE_DIRS})
target_link_libraries(weft_libcurl PUBLIC weft_common PRIVATE ${CMAKE_DL_LIBS})
