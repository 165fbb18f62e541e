pkg_check_modules(LIBNL REQUIRED IMPORTED_TARGET GLOBAL libnl-route-3.0)
add_library(metaroce_netdev STATIC interfaces.cpp routes.cpp snapshot.cpp watcher.cpp)
target_link_libraries(metaroce_netdev PUBLIC metaroce_os metaroce_wire PRIVATE PkgConfig::LIBNL)
