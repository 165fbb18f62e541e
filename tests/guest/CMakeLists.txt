add_executable(verbs-trace verbs_trace.cpp)
target_link_libraries(verbs-trace PRIVATE PkgConfig::IBVERBS)
target_compile_options(verbs-trace PRIVATE -O0)
