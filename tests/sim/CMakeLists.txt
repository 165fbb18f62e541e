# What runs for every packet is kept apart from the assertions, which are not optimised.
add_library(sim_models STATIC nonsense.cpp stream.cpp world.cpp)
target_link_libraries(sim_models PUBLIC metaroce_sim)

metaroce_unit_test(sim SOURCES parting_test.cpp properties_test.cpp LIBRARIES sim_models)
