ridge_test(text LINK ridge_text)

add_executable(text_probe text_probe.cc)
target_link_libraries(text_probe PRIVATE ridge_text ridge_warnings)
target_compile_options(text_probe PRIVATE -O0)
