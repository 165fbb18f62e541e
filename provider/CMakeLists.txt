add_compile_definitions(METAROCE_RDMA_CORE=${METAROCE_RDMA_CORE} METAROCE_PABI="${METAROCE_PABI}")

add_library(metaroce_wrong_release MODULE release.cpp wrong_release.cpp)
target_link_libraries(metaroce_wrong_release PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(metaroce_wrong_release PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/metaroce)

add_library(metaroce_provider SHARED
  ah.cpp backend.cpp context.cpp cq.cpp device.cpp event_queue.cpp host.cpp metarocedv.cpp mr.cpp mw.cpp pd.cpp
  qp.cpp qp_state.cpp release.cpp send_batch.cpp srq.cpp)
target_link_libraries(metaroce_provider PUBLIC PkgConfig::IBVERBS PRIVATE metaroce_nic metaroce_shim_loader)
# libibverbs keeps pointers into a provider, and the engine's thread runs its code, so it is never unloaded.
target_link_options(metaroce_provider PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(metaroce_provider PROPERTIES
  OUTPUT_NAME metaroce SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(metaroce_provider metaroce_wrong_release)

# libibverbs looks for a file named after its own private ABI.
foreach(pabi IN LISTS METAROCE_KNOWN_PABIS)
  set(answer metaroce/$<TARGET_FILE_NAME:metaroce_wrong_release>)
  if(pabi EQUAL METAROCE_PABI)
    set(answer $<TARGET_FILE_NAME:metaroce_provider>)
  endif()
  set(link $<TARGET_FILE_DIR:metaroce_provider>/libmetaroce-rdmav${pabi}.so)
  add_custom_command(TARGET metaroce_provider POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E create_symlink ${answer} ${link})
  install(FILES ${link} TYPE LIB)
endforeach()

install(TARGETS metaroce_provider LIBRARY NAMELINK_COMPONENT development)
install(TARGETS metaroce_wrong_release DESTINATION ${CMAKE_INSTALL_LIBDIR}/metaroce)
install(FILES metaroce.driver DESTINATION share/metaroce)
install(FILES metarocedv.h ../transport/core/metaroce_cc.h TYPE INCLUDE COMPONENT development)
metaroce_pkgconfig(libmetaroce DESCRIPTION "MetaRoCE direct verbs" REQUIRES libibverbs LIBS -lmetaroce)
