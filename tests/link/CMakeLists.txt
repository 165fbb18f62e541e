metaroce_unit_test(link
  SOURCES faults_test.cpp fd_test.cpp lent_pages_test.cpp memory_link_test.cpp neighbours_test.cpp port_group_test.cpp
    routes_test.cpp udp_link_test.cpp
  LIBRARIES metaroce_link metaroce_neighbours
)
