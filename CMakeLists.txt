cmake_minimum_required(VERSION 3.22)
project(metaroce VERSION 0.1.0 LANGUAGES C CXX)

option(METAROCE_WERROR "Treat warnings as errors" OFF)
option(METAROCE_TESTS "Build the tests" ON)
set(METAROCE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/RdmaCore.cmake)

# The build tree has the shape of an installation, so one relative path finds the libraries in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(transport)
add_subdirectory(provider)
add_subdirectory(kernel-abi)
add_subdirectory(tools/command)
add_subdirectory(tools/bench)
add_subdirectory(tools/check-agent)
add_subdirectory(tools/lab)
add_subdirectory(tools/python)
add_subdirectory(tools/wireshark)
add_subdirectory(tools/sim)

if(METAROCE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
