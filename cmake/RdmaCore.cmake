# The libibverbs to build against. Its private ABI changes between releases, and no file states its version.
pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

# The library's version is 1.<public ABI>.<release>.<patch>.
string(REGEX REPLACE "^1\\.[0-9]+\\.([0-9]+).*" "\\1" METAROCE_RDMA_CORE "${IBVERBS_VERSION}")
if(NOT METAROCE_RDMA_CORE MATCHES "^[0-9]+$" OR METAROCE_RDMA_CORE LESS 39 OR METAROCE_RDMA_CORE GREATER 65)
  message(FATAL_ERROR "libibverbs ${IBVERBS_VERSION} is not from rdma-core 39 to 65, whose private ABIs "
    "provider/private_abi.hpp declares. Point PKG_CONFIG_PATH at one that is.")
endif()

# Each private ABI is numbered after the release that introduced it.
set(METAROCE_KNOWN_PABIS 34 57 59 64 65)
foreach(pabi IN LISTS METAROCE_KNOWN_PABIS)
  if(pabi LESS_EQUAL METAROCE_RDMA_CORE)
    set(METAROCE_PABI ${pabi})
  endif()
endforeach()
