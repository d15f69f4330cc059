cmake_minimum_required(VERSION 3.20)
project(probe LANGUAGES C CXX)

add_subdirectory(../../examples/cpp example)

find_package(pointmix REQUIRED)
add_executable(probe probe.cc)
target_link_libraries(probe PRIVATE pointmix::pointmix)
