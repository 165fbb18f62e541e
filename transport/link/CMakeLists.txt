add_library(metaroce_link STATIC
  fd.cpp
)
target_link_libraries(metaroce_link PUBLIC metaroce_wire Threads::Threads)
