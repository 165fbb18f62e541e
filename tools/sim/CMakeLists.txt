add_library(metaroce_sim STATIC cluster.cpp fabric.cpp host.cpp link.cpp mrc.cpp program.cpp roce.cpp scheduler.cpp tcp.cpp workload.cpp)
target_link_libraries(metaroce_sim PUBLIC metaroce_engine metaroce_mrc metaroce_protocol)

metaroce_helper(sim tools main.cpp)
target_link_libraries(sim PRIVATE metaroce_sim)
