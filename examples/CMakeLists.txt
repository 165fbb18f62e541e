set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/examples)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/examples)

add_executable(write write.c)
target_link_libraries(write PRIVATE PkgConfig::IBVERBS)

add_executable(tags tags.c)
target_include_directories(tags PRIVATE ${PROJECT_SOURCE_DIR}/provider)
target_link_libraries(tags PRIVATE metaroce_provider)

add_library(hybla MODULE hybla.c)
target_include_directories(hybla PRIVATE ${PROJECT_SOURCE_DIR}/transport/metaroce)
set_target_properties(hybla PROPERTIES PREFIX "")

add_library(loopback MODULE loopback_backend.c)
target_include_directories(loopback PRIVATE ${PROJECT_SOURCE_DIR}/shim)
target_include_directories(loopback SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIRS})
set_target_properties(loopback PROPERTIES PREFIX "")

install(FILES hybla.c loopback_backend.c peer.h tags.c write.c
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples COMPONENT development)
