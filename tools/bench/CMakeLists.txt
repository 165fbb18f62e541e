metaroce_helper(udp-ceiling tools udp_ceiling.cpp)
target_link_libraries(udp-ceiling PRIVATE metaroce_protection)

metaroce_helper(verbs-probe tools verbs_probe.cpp)
target_link_libraries(verbs-probe PRIVATE PkgConfig::IBVERBS)

if(METAROCE_COLLECTIVES)
  add_subdirectory(collectives)
endif()
