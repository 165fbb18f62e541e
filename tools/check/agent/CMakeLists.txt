# It needs nothing but libibverbs, so that it builds beside any vendor's provider.
metaroce_helper(check-agent tools main.cpp device.cpp work.cpp)
target_link_libraries(check-agent PRIVATE PkgConfig::IBVERBS)
