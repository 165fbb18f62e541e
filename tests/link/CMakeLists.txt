metaroce_unit_test(link
  SOURCES faults_test.cpp fd_test.cpp lent_pages_test.cpp memory_link_test.cpp neighbours_test.cpp port_group_test.cpp
    routes_test.cpp udp_link_test.cpp
  LIBRARIES metaroce_link metaroce_neighbours
)
# The same where the kernel seems too old to splice, and MSG_ZEROCOPY is tried instead.
add_test(NAME link.zero_copy COMMAND setarch --uname-2.6 $<TARGET_FILE:link_test> [lending])
