add_library(metaroce_os STATIC borrow.cpp cause.cpp fd.cpp guard.cpp rcu.cpp registered_pages.cpp system.cpp thread.cpp unix_socket.cpp
  unmap_events.cpp)
target_link_libraries(metaroce_os PUBLIC Threads::Threads)

add_library(metaroce_throw INTERFACE)
if(NOT METAROCE_SANITIZE)
  target_sources(metaroce_throw INTERFACE throw.cpp)
endif()
