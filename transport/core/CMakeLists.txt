add_library(metaroce_core STATIC
  connection.cpp controller.cpp delay_controller.cpp host.cpp planes.cpp receive_queue.cpp receiver.cpp
  requester.cpp responder.cpp responses.cpp sender.cpp sender_acks.cpp sender_timers.cpp tag.cpp tx_flow.cpp
  window.cpp write_order.cpp)
target_link_libraries(metaroce_core PUBLIC metaroce_wire)
