pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)

add_library(metaroce_wire STATIC address.cpp codec.cpp crc_folding.cpp framing.cpp ip_frame.cpp mcrc.cpp)
target_link_libraries(metaroce_wire PRIVATE PkgConfig::ISAL)
