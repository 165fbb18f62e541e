add_compile_definitions(METAROCE_RDMA_CORE=${METAROCE_RDMA_CORE} METAROCE_PABI="${METAROCE_PABI}")

add_library(metaroce_wrong_release MODULE release.cpp wrong_release.cpp)
target_link_libraries(metaroce_wrong_release PRIVATE ${CMAKE_DL_LIBS})

add_library(metaroce_provider SHARED
  ah.cpp context.cpp cq.cpp device.cpp event_queue.cpp metarocedv.cpp mr.cpp mw.cpp pd.cpp qp.cpp qp_state.cpp
  release.cpp send_batch.cpp srq.cpp)
target_link_libraries(metaroce_provider PUBLIC PkgConfig::IBVERBS PRIVATE metaroce_engine ${CMAKE_DL_LIBS})
# libibverbs keeps pointers into a provider, and the engine's thread runs its code, so it is never unloaded.
target_link_options(metaroce_provider PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(metaroce_provider PROPERTIES
  OUTPUT_NAME metaroce SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(metaroce_provider metaroce_wrong_release)

# libibverbs looks for a file named after its own private ABI.
foreach(pabi IN LISTS METAROCE_KNOWN_PABIS)
  set(answer metaroce_wrong_release)
  if(pabi EQUAL METAROCE_PABI)
    set(answer metaroce_provider)
  endif()
  set(link $<TARGET_FILE_DIR:metaroce_provider>/libmetaroce-rdmav${pabi}.so)
  add_custom_command(TARGET metaroce_provider POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:${answer}> ${link})
  install(FILES ${link} DESTINATION lib)
endforeach()

install(TARGETS metaroce_provider metaroce_wrong_release DESTINATION lib)
install(FILES metarocedv.h TYPE INCLUDE)
