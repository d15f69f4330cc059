include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Newer protobuf releases install a CMake package file. Debian's needs CMake's FindProtobuf module.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

set(proto_file ${PROJECT_SOURCE_DIR}/proto/pointmix_proto/v1/pointmix.proto)
set(generated_directory ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(stub_prefix ${generated_directory}/pointmix_proto/v1/pointmix)
file(MAKE_DIRECTORY ${generated_directory})
add_custom_command(
  OUTPUT ${stub_prefix}.pb.h ${stub_prefix}.pb.cc ${stub_prefix}.grpc.pb.h ${stub_prefix}.grpc.pb.cc
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --cpp_out=${generated_directory}
          --grpc_out=${generated_directory}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ${proto_file}
  DEPENDS ${proto_file}
  VERBATIM)

add_library(pointmix src/client.cc src/tensors.cc ${stub_prefix}.pb.cc ${stub_prefix}.grpc.pb.cc)
add_library(pointmix::pointmix ALIAS pointmix)
set_source_files_properties(src/client.cc src/tensors.cc PROPERTIES COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Wall;-Wextra>")
set_target_properties(pointmix PROPERTIES POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION})
target_compile_features(pointmix PUBLIC cxx_std_17)
target_include_directories(pointmix PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${generated_directory}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(pointmix PUBLIC protobuf::libprotobuf gRPC::grpc++)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/pointmix)
write_basic_package_version_file(pointmixConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS pointmix EXPORT pointmixTargets)
install(EXPORT pointmixTargets NAMESPACE pointmix:: DESTINATION ${package_directory})
install(FILES cmake/pointmixConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/pointmixConfigVersion.cmake
        DESTINATION ${package_directory})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${stub_prefix}.pb.h ${stub_prefix}.grpc.pb.h ${proto_file}
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pointmix_proto/v1)
