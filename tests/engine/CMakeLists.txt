metaroce_unit_test(engine SOURCES engine_test.cpp scheduler_test.cpp LIBRARIES metaroce_engine)
set_target_properties(engine_test PROPERTIES UNITY_BUILD ON)
