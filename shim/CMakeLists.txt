add_library(metaroce_shim_loader STATIC loader.cpp)
target_include_directories(metaroce_shim_loader SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIRS})
target_link_libraries(metaroce_shim_loader PUBLIC ${CMAKE_DL_LIBS})

metaroce_headers(metaroce_shim.h)
metaroce_pkgconfig(metaroce-shim DESCRIPTION "The C ABI between the metaroce provider and a NIC" REQUIRES libibverbs)
