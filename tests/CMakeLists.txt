find_package(Catch2 REQUIRED)

add_library(ridge_test_main STATIC support/main.cc)
target_include_directories(ridge_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ridge_test_main PUBLIC Catch2::Catch2 ridge_base ridge_warnings)
target_compile_options(ridge_test_main PRIVATE -O0)

# Makes the current folder's *_test.cc files, and any SOURCES, the program and test <name>_test.
function(ridge_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LINK")
  file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
  add_executable(${name}_test ${sources} ${test_SOURCES})
  target_link_libraries(${name}_test PRIVATE ridge_test_main ${test_LINK})
  # Catch2's macros take far longer to optimise than to run.
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
foreach(folder support model trace roofline kv text config scheduler engine transfer cluster backend
               bench planner)
  add_subdirectory(${folder})
endforeach()
