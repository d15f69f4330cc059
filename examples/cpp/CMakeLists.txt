cmake_minimum_required(VERSION 3.20)
project(mix_example LANGUAGES C CXX)

find_package(pointmix REQUIRED)

add_executable(mix_example mix_example.cc)
target_link_libraries(mix_example PRIVATE pointmix::pointmix)
