cmake_minimum_required(VERSION 3.22)
project(metaroce VERSION 0.2.0 LANGUAGES C CXX)

option(METAROCE_WERROR "Treat warnings as errors" OFF)
option(METAROCE_TESTS "Build the tests" ON)
option(METAROCE_COLLECTIVES "Build the programs that exercise Open MPI and Gloo, which the tests need" ON)
option(METAROCE_DPDK "Build the DPDK link, if DPDK is installed" ON)
set(METAROCE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Compiler.cmake)
include(cmake/Install.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
# rdma-core 39 or later. The version is 1.<public ABI>.<release>.<patch>.
pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs>=1.14.39)

include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(shim)
add_subdirectory(transport)
add_subdirectory(provider)
add_subdirectory(backends/verbs)
add_subdirectory(kernel-abi)
add_subdirectory(tools)
add_subdirectory(examples)

if(METAROCE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
