# It needs no DPDK, so it is tested everywhere.
add_library(metaroce_neighbours STATIC neighbours.cpp)
target_link_libraries(metaroce_neighbours PUBLIC metaroce_wire)

if(NOT METAROCE_DPDK OR METAROCE_SANITIZE)
  return()
endif()
pkg_check_modules(DPDK IMPORTED_TARGET libdpdk>=21.11)
if(NOT DPDK_FOUND)
  return()
endif()

add_library(metaroce-dpdk MODULE choices.cpp dpdk_link.cpp eal.cpp port.cpp)
target_compile_definitions(metaroce-dpdk PRIVATE METAROCE_VERSION="${PROJECT_VERSION}")
target_link_options(metaroce-dpdk PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
target_link_libraries(metaroce-dpdk PRIVATE metaroce_link metaroce_neighbours PkgConfig::DPDK)
set_target_properties(metaroce-dpdk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/metaroce)
install(TARGETS metaroce-dpdk DESTINATION ${CMAKE_INSTALL_LIBDIR}/metaroce COMPONENT dpdk)
