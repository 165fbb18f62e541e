add_library(metaroce_mrc STATIC
  codec.cpp connection.cpp entropies.cpp nscc.cpp requester.cpp responder.cpp sender.cpp sender_acks.cpp sender_timers.cpp)
target_link_libraries(metaroce_mrc PUBLIC metaroce_core)
# A packet's way through the protocol crosses several files, and is inlined only if they are compiled together.
set_target_properties(metaroce_mrc PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
