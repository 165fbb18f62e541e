add_library(metaroce_serve STATIC bpf.cpp classifier.cpp ingress_filter.cpp server.cpp slots.cpp)
target_link_libraries(metaroce_serve PUBLIC metaroce_link PRIVATE PkgConfig::LIBNL)

# systemd wants an absolute path, so the unit alone cannot be moved.
configure_file(metaroce.service.in metaroce.service @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/metaroce.service DESTINATION lib/systemd/system)
