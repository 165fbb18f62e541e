add_library(metaroce_verbs_backend MODULE connection.cpp nic.cpp port.cpp qp.cpp send_queue.cpp shim.cpp)
target_link_libraries(metaroce_verbs_backend PRIVATE metaroce_provider metaroce_throw Threads::Threads)
target_link_options(metaroce_verbs_backend PRIVATE
  LINKER:--no-undefined "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set(folder ${CMAKE_INSTALL_LIBDIR}/metaroce/backends)
set_target_properties(metaroce_verbs_backend PROPERTIES
  PREFIX "" OUTPUT_NAME verbs LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder} INSTALL_RPATH $ORIGIN/../..)
install(TARGETS metaroce_verbs_backend DESTINATION ${folder})
