metaroce_unit_test(kernel_abi
  SOURCES connections_test.cpp devices_test.cpp message_test.cpp
  LIBRARIES metaroce_kernel_model)

# These need the devices, so tests/e2e runs them on a host of the lab.
pkg_check_modules(RDMACM REQUIRED IMPORTED_TARGET librdmacm)
metaroce_test_program(preload SOURCES preload_test.cpp LIBRARIES ${CMAKE_DL_LIBS})
metaroce_test_program(rdma_cm
  SOURCES rdma_cm_addresses_test.cpp rdma_cm_channels_test.cpp rdma_cm_connections_test.cpp
  LIBRARIES PkgConfig::RDMACM PkgConfig::IBVERBS Threads::Threads)
add_library(kernel_netlink MODULE kernel_netlink.cpp)
add_executable(correct correct.c)
target_link_libraries(correct PRIVATE PkgConfig::RDMACM PkgConfig::IBVERBS Threads::Threads)
