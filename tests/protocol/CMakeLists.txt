add_library(protocol_bench STATIC bench.cpp)
target_link_libraries(protocol_bench PUBLIC metaroce_sim)
target_compile_options(protocol_bench PRIVATE -O0)

metaroce_unit_test(protocol
  SOURCES controller_test.cpp echo_test.cpp errors_test.cpp fast_start_test.cpp planes_test.cpp
    rate_hint_test.cpp receiver_test.cpp requester_test.cpp responder_test.cpp rnr_test.cpp sack_test.cpp
    timers_test.cpp window_test.cpp write_order_test.cpp
  LIBRARIES protocol_bench
)
# Most of the time would go into reading Catch2 once for each file.
set_target_properties(protocol_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7)
