add_library(metaroce_protocol STATIC
  connection.cpp controller.cpp datagrams.cpp delay/controller.cpp delay/drain.cpp
  handshake.cpp planes.cpp receive_queue.cpp
  receiver.cpp requester.cpp responder.cpp responses.cpp sender.cpp sender_acks.cpp sender_timers.cpp strangers.cpp tag.cpp
  tx_flow.cpp window.cpp wire/codec.cpp write_order.cpp)
target_link_libraries(metaroce_protocol PUBLIC metaroce_core)
# A packet's way through the protocol crosses several files, and is inlined only if they are compiled together.
set_target_properties(metaroce_protocol PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
