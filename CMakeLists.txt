# Builds and installs the C++ client. Everything else in pointmix is installed with pip.
cmake_minimum_required(VERSION 3.20)

file(STRINGS proto/pointmix_proto/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(pointmix VERSION ${version} LANGUAGES C CXX)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

add_subdirectory(client/cpp)
