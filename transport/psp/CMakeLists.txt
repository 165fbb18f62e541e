pkg_check_modules(GNUTLS REQUIRED IMPORTED_TARGET gnutls>=3.6.13)

add_library(metaroce_key_file STATIC key_file.cpp)
target_link_libraries(metaroce_key_file PUBLIC metaroce_os metaroce_protection)

add_library(metaroce_psp STATIC association.cpp handshakes.cpp inbounds.cpp key_ring.cpp psp.cpp tls.cpp)
target_link_libraries(metaroce_psp PUBLIC metaroce_key_file metaroce_wire PkgConfig::GNUTLS)

add_library(metaroce-psp MODULE module.cpp)
target_compile_definitions(metaroce-psp PRIVATE METAROCE_VERSION="${PROJECT_VERSION}")
target_link_options(metaroce-psp PRIVATE LINKER:--exclude-libs,ALL)
target_link_libraries(metaroce-psp PRIVATE metaroce_psp metaroce_throw)
set_target_properties(metaroce-psp PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/metaroce)
install(TARGETS metaroce-psp DESTINATION ${CMAKE_INSTALL_LIBDIR}/metaroce COMPONENT runtime)
