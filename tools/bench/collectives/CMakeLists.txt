# Ordinary programs of the collective libraries, each built if its library is installed.
add_library(collectives STATIC exercise.cpp)

pkg_check_modules(OPENMPI IMPORTED_TARGET ompi-c)
if(OPENMPI_FOUND)
  metaroce_helper(mpi-collectives tools mpi.cpp)
  target_compile_definitions(mpi-collectives PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi-collectives PRIVATE collectives PkgConfig::OPENMPI)
endif()

find_path(GLOO_INCLUDE_DIR gloo/transport/ibverbs/device.h)
find_library(GLOO_LIBRARY gloo)
if(GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  metaroce_helper(gloo-collectives tools gloo.cpp)
  target_include_directories(gloo-collectives SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
  target_link_libraries(gloo-collectives PRIVATE collectives ${GLOO_LIBRARY} PkgConfig::IBVERBS)
endif()
