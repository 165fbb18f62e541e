# toml++ is used as headers alone, so that programs load no further library.
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h REQUIRED)

add_library(metaroce_settings STATIC file.cpp keys.cpp settings.cpp spelling.cpp values.cpp)
target_include_directories(metaroce_settings SYSTEM PRIVATE ${TOMLPLUSPLUS_INCLUDE_DIR})
target_link_libraries(metaroce_settings PUBLIC metaroce_wire)
