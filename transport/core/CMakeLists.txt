add_library(metaroce_core STATIC
  connection.cpp controller.cpp delay_controller.cpp handshake.cpp host.cpp planes.cpp receive_queue.cpp receiver.cpp
  reorder_pool.cpp requester.cpp responder.cpp responses.cpp sender.cpp sender_acks.cpp sender_timers.cpp tag.cpp tx_flow.cpp
  window.cpp write_order.cpp)
target_link_libraries(metaroce_core PUBLIC metaroce_wire)
# A packet's way through the core crosses several files, and is inlined only if they are compiled together.
set_target_properties(metaroce_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(delay_controller.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
