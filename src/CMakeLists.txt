# Makes the current folder's sources the library ridge_<name>.
function(ridge_library name)
  cmake_parse_arguments(PARSE_ARGV 1 link "" "" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.h)
  add_library(ridge_${name} STATIC ${sources})
  set_target_properties(ridge_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(ridge_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(ridge_${name} PUBLIC ${link_PUBLIC} PRIVATE ${link_PRIVATE} ridge_warnings)
endfunction()

# A folder links only to folders on earlier lines.
set(folders
  base
  model protocol trace
  roofline kv text config
  scheduler engine transfer wire goodput
  cluster backend/cpu backend/cuda
  api worker bench planner
  cli)
if(NOT RIDGE_CUDA)
  list(REMOVE_ITEM folders backend/cuda)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
