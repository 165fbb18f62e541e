pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)

add_library(metaroce_protection STATIC crc_folding.cpp crc_folding_arm.cpp icrc.cpp keying.cpp mcrc.cpp plain.cpp)
target_link_libraries(metaroce_protection PUBLIC metaroce_wire PRIVATE PkgConfig::ISAL)
