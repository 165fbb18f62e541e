add_library(metaroce_core STATIC memory.cpp reorder_pool.cpp)
target_link_libraries(metaroce_core PUBLIC metaroce_wire)
