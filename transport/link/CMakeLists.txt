add_library(metaroce_link STATIC
  ethernet/ethernet_link.cpp
  ethernet/packet_ring.cpp
  faults.cpp
  memory/memory_link.cpp
  memory/ring.cpp
  udp/broker.cpp
  srv6/paths.cpp
  srv6/srv6_link.cpp
  udp/lent_pages.cpp
  udp/port_group.cpp
  udp/rendezvous.cpp
  udp/side_link.cpp
  udp/socket_store.cpp
  udp/source_port.cpp
  udp/source_ports.cpp
  udp/steering.cpp
  udp/trimmed_link.cpp
  udp/udp_receiver.cpp
  udp/udp_sender.cpp
  udp/udp_socket.cpp
  udp/zero_copy.cpp
)
target_link_libraries(metaroce_link PUBLIC metaroce_netdev)

add_subdirectory(dpdk)
