add_library(metaroce_link STATIC
  borrow.cpp
  door.cpp
  ethernet_link.cpp
  faults.cpp
  fd.cpp
  host_addresses.cpp
  packet_ring.cpp
  port_group.cpp
  source_ports.cpp
  steering.cpp
  system.cpp
  udp_link.cpp
  udp_receiver.cpp
  udp_sender.cpp
  udp_socket.cpp
  unix_socket.cpp
  vault.cpp
)
target_link_libraries(metaroce_link PUBLIC metaroce_wire Threads::Threads)

pkg_check_modules(LIBNL REQUIRED IMPORTED_TARGET libnl-route-3.0)
add_library(metaroce_interfaces STATIC interfaces.cpp)
target_link_libraries(metaroce_interfaces PUBLIC metaroce_link PRIVATE PkgConfig::LIBNL)

add_subdirectory(dpdk)
