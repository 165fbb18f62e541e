set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/metaroce)

# It needs nothing but libibverbs, so that it builds beside any vendor's provider.
add_executable(check-agent main.cpp device.cpp work.cpp)
target_link_libraries(check-agent PRIVATE PkgConfig::IBVERBS)
