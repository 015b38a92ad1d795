# Through pkg-config, because the CMake target's name differs between versions 0.7 and 0.8.
pkg_check_modules(yaml_cpp REQUIRED IMPORTED_TARGET GLOBAL yaml-cpp)
ridge_library(config PUBLIC ridge_protocol PRIVATE ridge_model PkgConfig::yaml_cpp)

# The device profiles are built in, so that the program finds them wherever it is installed.
file(GLOB profiles CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/profiles/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
foreach(profile IN LISTS profiles)
  get_filename_component(name ${profile} NAME_WE)
  file(READ ${profile} yaml)
  string(APPEND shipped "{\"${name}\", R\"yaml(${yaml})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT shipped_profiles.inc CONTENT "@shipped@" @ONLY)
target_include_directories(ridge_config PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
