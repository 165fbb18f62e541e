metaroce_unit_test(wire
  SOURCES address_test.cpp codec_test.cpp framing_test.cpp mcrc_test.cpp sequence_test.cpp vectors_test.cpp
  LIBRARIES metaroce_protocol metaroce_protection
)
set_target_properties(wire_test PROPERTIES UNITY_BUILD ON)
