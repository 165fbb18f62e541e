add_library(metaroce_os STATIC borrow.cpp fd.cpp guard.cpp rcu.cpp registered_pages.cpp system.cpp unix_socket.cpp
  unmap_events.cpp)
target_link_libraries(metaroce_os PUBLIC Threads::Threads)
