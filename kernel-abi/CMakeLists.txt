# A folder of their own, since `metaroce run` may have to put it on the search path.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}/metaroce)

# The parts that touch no socket, thread or clock.
add_library(metaroce_kernel_model STATIC
  cm/arrivals.cpp
  cm/connections.cpp
  cm/message.cpp
  devices.cpp
  discovery.cpp
  tree.cpp
)
target_link_libraries(metaroce_kernel_model PUBLIC metaroce_shim_loader metaroce_netdev)

add_library(metaroce-kernel-abi MODULE
  backends.cpp
  cm/addresses.cpp
  cm/carrier.cpp
  cm/channel.cpp
  cm/commands.cpp
  cm/device.cpp
  cm/handshake.cpp
  cm/id.cpp
  cm/ids.cpp
  cm/inquiry.cpp
  cm/kernel.cpp
  cm/network.cpp
  cm/ports.cpp
  cm/twins.cpp
  entries.cpp
  files.cpp
  netlink.cpp
  uverbs.cpp
)
target_link_libraries(metaroce-kernel-abi PRIVATE
  metaroce_kernel_model metaroce_netdev metaroce_monitor metaroce_settings metaroce_throw PkgConfig::LIBNL)
target_link_options(metaroce-kernel-abi PRIVATE
  LINKER:--as-needed,--no-undefined,-z,nodelete "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

add_subdirectory(preload)
add_dependencies(metaroce-preload metaroce-kernel-abi)
install(TARGETS metaroce-kernel-abi metaroce-preload DESTINATION ${CMAKE_INSTALL_LIBDIR}/metaroce)
