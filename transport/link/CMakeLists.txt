add_library(metaroce_link STATIC
  fd.cpp
)
target_link_libraries(metaroce_link PUBLIC metaroce_wire Threads::Threads)

pkg_check_modules(LIBNL REQUIRED IMPORTED_TARGET libnl-route-3.0)
add_library(metaroce_interfaces STATIC interfaces.cpp)
target_link_libraries(metaroce_interfaces PUBLIC metaroce_link PRIVATE PkgConfig::LIBNL)
