metaroce_helper(udp-ceiling tools udp_ceiling.cpp)
target_link_libraries(udp-ceiling PRIVATE metaroce_protection)

pkg_check_modules(GNUTLS REQUIRED IMPORTED_TARGET gnutls)
metaroce_helper(tls-stream tools tls_stream.cpp)
target_link_libraries(tls-stream PRIVATE PkgConfig::GNUTLS)

metaroce_helper(verbs-probe tools verbs_probe.cpp)
target_link_libraries(verbs-probe PRIVATE PkgConfig::IBVERBS)

if(METAROCE_COLLECTIVES)
  add_subdirectory(collectives)
endif()
