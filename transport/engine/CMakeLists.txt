add_library(metaroce_engine STATIC
  address_list.cpp
  alarm.cpp
  connected_qp.cpp
  controllers.cpp
  cq.cpp
  datagram_qp.cpp
  engine.cpp
  grh.cpp
  guard.cpp
  keys.cpp
  links.cpp
  observe.cpp
  ports.cpp
  qp.cpp
  qp_numbers.cpp
  rate_meter.cpp
  scheduler.cpp
  shim.cpp
  srq.cpp
  switchboard.cpp
  tag_qp.cpp
  translate.cpp
  worker.cpp
)
target_compile_definitions(metaroce_engine PRIVATE METAROCE_VERSION="${PROJECT_VERSION}")
# Only the structures of verbs.h are used, not its library.
target_include_directories(metaroce_engine SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIRS})
target_link_libraries(metaroce_engine PUBLIC
  metaroce_core metaroce_link metaroce_interfaces metaroce_monitor metaroce_settings ${CMAKE_DL_LIBS})
