add_executable(model_probe model_probe.cc)
target_link_libraries(model_probe PRIVATE ridge_model ridge_warnings)
target_compile_options(model_probe PRIVATE -O0)
