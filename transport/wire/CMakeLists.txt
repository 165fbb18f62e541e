add_library(metaroce_wire STATIC address.cpp framing.cpp ip_frame.cpp)
