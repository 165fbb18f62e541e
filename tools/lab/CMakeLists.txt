set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/metaroce)

add_executable(lab-relay relay.cpp)
