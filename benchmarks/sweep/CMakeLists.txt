cmake_minimum_required(VERSION 3.20)
project(sweep LANGUAGES C CXX)

add_subdirectory(../.. pointmix)
add_executable(time_calls time_calls.cc)
target_link_libraries(time_calls PRIVATE pointmix::pointmix)
