add_library(metaroce_nic STATIC
  adapter.cpp
  address_list.cpp
  connected_qp.cpp
  controllers.cpp
  cq.cpp
  datagram_qp.cpp
  diagnosis.cpp
  dual_connection.cpp
  grh.cpp
  keys.cpp
  links.cpp
  mrc_port.cpp
  observe.cpp
  ports.cpp
  progress_thread.cpp
  qp.cpp
  qp_numbers.cpp
  rate_meter.cpp
  shard.cpp
  shim.cpp
  srq.cpp
  tag_qp.cpp
  translate.cpp
  worker.cpp
)
target_compile_definitions(metaroce_nic PRIVATE METAROCE_VERSION="${PROJECT_VERSION}")
# Only the structures of verbs.h are used, not its library.
target_include_directories(metaroce_nic SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIRS})
target_link_libraries(metaroce_nic PUBLIC
  metaroce_engine metaroce_key_file metaroce_mrc metaroce_protocol metaroce_link metaroce_netdev metaroce_monitor metaroce_settings ${CMAKE_DL_LIBS})
add_dependencies(metaroce_nic metaroce-psp)
