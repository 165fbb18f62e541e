pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/metaroce)

add_executable(udp-ceiling udp_ceiling.cpp)
target_link_libraries(udp-ceiling PRIVATE PkgConfig::ISAL)

add_executable(verbs-probe verbs_probe.cpp)
target_link_libraries(verbs-probe PRIVATE PkgConfig::IBVERBS)

add_subdirectory(collectives)
