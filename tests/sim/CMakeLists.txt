# What runs for every packet is kept apart from the assertions, which are not optimised.
add_library(sim_models STATIC lab.cpp nonsense.cpp stream.cpp world.cpp)
target_link_libraries(sim_models PUBLIC metaroce_sim)

# The runs that measure rates, and the long-lived ones, would take a sanitizer many minutes.
if(METAROCE_SANITIZE)
  set(chosen --filenames-as-tags "[#properties_test]~*come round*,[#hazards_test],[#parting_test],[#paths_test]")
endif()
metaroce_unit_test(sim
  SOURCES churn_test.cpp congestion_test.cpp foreign_networks_test.cpp hazards_test.cpp parting_test.cpp paths_test.cpp properties_test.cpp workload_test.cpp
  LIBRARIES sim_models ${CMAKE_DL_LIBS}
  ARGUMENTS ${chosen}
)
set_target_properties(sim_test PROPERTIES UNITY_BUILD ON)
# On the library, since clang-tidy takes the flags for the sources of a unity build from their neighbours.
target_compile_definitions(sim_models PUBLIC EXAMPLE_CONTROLLER="$<TARGET_FILE:hybla>")
add_dependencies(sim_test hybla)
