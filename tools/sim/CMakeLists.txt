add_library(metaroce_sim STATIC cluster.cpp fabric.cpp host.cpp link.cpp program.cpp roce.cpp scheduler.cpp workload.cpp)
target_link_libraries(metaroce_sim PUBLIC metaroce_core)

add_executable(sim main.cpp)
target_link_libraries(sim PRIVATE metaroce_sim)
set_target_properties(sim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/metaroce)
