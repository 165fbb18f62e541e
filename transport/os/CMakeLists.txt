add_library(metaroce_os STATIC borrow.cpp fd.cpp guard.cpp rcu.cpp system.cpp unix_socket.cpp)
target_link_libraries(metaroce_os PUBLIC Threads::Threads)
