# Through pkg-config, because the CMake target's name differs between versions 0.7 and 0.8.
pkg_check_modules(yaml_cpp REQUIRED IMPORTED_TARGET GLOBAL yaml-cpp)
ridge_library(config PUBLIC ridge_protocol PRIVATE ridge_model PkgConfig::yaml_cpp)
