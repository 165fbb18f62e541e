add_executable(nccl-driver nccl_driver.cpp nccl_net.cpp)
target_link_libraries(nccl-driver PRIVATE collectives ${CMAKE_DL_LIBS})

pkg_check_modules(OPENMPI IMPORTED_TARGET ompi-c)
if(OPENMPI_FOUND)
  add_executable(one-sided one_sided.c)
  target_link_libraries(one-sided PRIVATE PkgConfig::OPENMPI)
endif()
