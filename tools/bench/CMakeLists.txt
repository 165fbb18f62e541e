metaroce_helper(udp-ceiling tools udp_ceiling.cpp)
target_link_libraries(udp-ceiling PRIVATE metaroce_protection)

pkg_check_modules(GNUTLS REQUIRED IMPORTED_TARGET gnutls)
metaroce_helper(tls-stream tools tls_stream.cpp)
target_link_libraries(tls-stream PRIVATE PkgConfig::GNUTLS)

metaroce_helper(verbs-probe tools verbs_probe.cpp)
target_link_libraries(verbs-probe PRIVATE PkgConfig::IBVERBS Threads::Threads)

add_library(stock-buffers MODULE stock_buffers.cpp)
set_target_properties(stock-buffers PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/metaroce)
install(TARGETS stock-buffers DESTINATION libexec/metaroce COMPONENT tools)

if(METAROCE_COLLECTIVES)
  add_subdirectory(collectives)
endif()
