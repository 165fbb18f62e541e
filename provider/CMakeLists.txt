add_library(metaroce_provider SHARED
  ah.cpp backend.cpp callbacks.cpp context.cpp cq.cpp device.cpp event_queue.cpp libibverbs.cpp metarocedv.cpp
  mr.cpp mw.cpp pd.cpp qp.cpp qp_state.cpp refusal.cpp send_batch.cpp srq.cpp unsupported.cpp)
# It links no libibverbs itself, since it serves whichever the program brings.
target_link_libraries(metaroce_provider INTERFACE PkgConfig::IBVERBS PRIVATE metaroce_nic metaroce_shim_loader metaroce_throw)
# libibverbs keeps pointers into a provider, and the engine's thread runs its code, so it is never unloaded.
target_link_options(metaroce_provider PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(metaroce_provider PROPERTIES
  OUTPUT_NAME metaroce SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# libibverbs looks for a file named after its private ABI, whose number is that of the release which brought it.
# The provider also answers to older and to future numbers, to say that it does not know them.
set(numbers 22 25 33 34 57 59 64)
foreach(number RANGE 65 80)
  list(APPEND numbers ${number})
endforeach()
foreach(number IN LISTS numbers)
  set(link $<TARGET_FILE_DIR:metaroce_provider>/libmetaroce-rdmav${number}.so)
  add_custom_command(TARGET metaroce_provider POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:metaroce_provider> ${link})
  install(FILES ${link} TYPE LIB)
endforeach()

install(TARGETS metaroce_provider LIBRARY NAMELINK_COMPONENT development)
install(FILES metaroce.driver DESTINATION share/metaroce)
metaroce_headers(metarocedv.h ../transport/metaroce/metaroce_cc.h)
metaroce_pkgconfig(libmetaroce DESCRIPTION "MetaRoCE direct verbs" REQUIRES libibverbs LIBS -lmetaroce)
