add_library(metaroce_sim STATIC fabric.cpp host.cpp link.cpp program.cpp scheduler.cpp)
target_link_libraries(metaroce_sim PUBLIC metaroce_core)
