pkg_check_modules(RDMACM REQUIRED IMPORTED_TARGET librdmacm)

metaroce_helper(soak-worker tools round.cpp session.cpp stranger.cpp worker.cpp)
target_link_libraries(soak-worker PRIVATE PkgConfig::IBVERBS metaroce_protocol metaroce_protection)
set_target_properties(soak-worker PROPERTIES UNITY_BUILD ON)

metaroce_helper(verbs-cycles tools cycles.cpp)
target_link_libraries(verbs-cycles PRIVATE PkgConfig::IBVERBS PkgConfig::RDMACM)
