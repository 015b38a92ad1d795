find_package(Protobuf REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
# Debian's gRPCConfig.cmake names plugins that its packages do not install.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++)

set(proto_root ${PROJECT_SOURCE_DIR}/proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(protos ridge/v1/inference ridge/v1/fleet)
set(outputs)
foreach(proto IN LISTS protos)
  list(APPEND outputs ${generated}/${proto}.pb.cc ${generated}/${proto}.grpc.pb.cc)
endforeach()
list(TRANSFORM protos REPLACE "(.+)" "${proto_root}/\\1.proto")
file(MAKE_DIRECTORY ${generated})

# ridge.desc lets a client without protoc, such as the tests, build its messages.
add_custom_command(
  OUTPUT ${outputs} ${PROJECT_BINARY_DIR}/ridge.desc
  COMMAND protobuf::protoc -I${proto_root} --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
          --descriptor_set_out=${PROJECT_BINARY_DIR}/ridge.desc ${protos}
  DEPENDS ${protos})

# gRPC answers health checks itself, but reflection can describe them only if these are linked in.
set(health grpc/health/v1/health)
find_path(GRPC_PROTO_ROOT ${health}.proto PATH_SUFFIXES share/grpc-proto REQUIRED
          PATHS ${CMAKE_SYSTEM_PREFIX_PATH})
add_custom_command(
  OUTPUT ${generated}/${health}.pb.cc
  COMMAND protobuf::protoc -I${GRPC_PROTO_ROOT} --cpp_out=${generated} ${health}.proto)

add_library(ridge_proto STATIC ${outputs} ${generated}/${health}.pb.cc)
target_include_directories(ridge_proto SYSTEM PUBLIC ${generated})
target_link_libraries(ridge_proto PUBLIC PkgConfig::GRPC protobuf::libprotobuf)

ridge_library(wire PUBLIC ridge_proto ridge_kv)
