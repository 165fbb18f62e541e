add_executable(nccl-driver nccl_driver.cpp nccl_net.cpp)
target_link_libraries(nccl-driver PRIVATE collectives ${CMAKE_DL_LIBS})
