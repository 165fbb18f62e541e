# Where things go. The build tree has the shape of an installation, and both can be moved, so a part finds another
# only by a relative path. A component is a package: runtime, development, dpdk or tools.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "The libraries' folder, under the prefix")
if(IS_ABSOLUTE "${CMAKE_INSTALL_LIBDIR}")
  file(RELATIVE_PATH CMAKE_INSTALL_LIBDIR ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_LIBDIR})
endif()
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# A library from outside the system's folders must be found again.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# A program in libexec/metaroce. Further arguments are its sources.
function(metaroce_helper name component)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/metaroce)
  install(TARGETS ${name} DESTINATION libexec/metaroce COMPONENT ${component})
endfunction()

# Public headers, which the build tree has too.
function(metaroce_headers)
  foreach(header IN LISTS ARGN)
    get_filename_component(name ${header} NAME)
    configure_file(${header} ${PROJECT_BINARY_DIR}/include/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} TYPE INCLUDE COMPONENT development)
endfunction()

# NAME.pc, which finds the prefix from its own place.
function(metaroce_pkgconfig name)
  cmake_parse_arguments(ARG "" "DESCRIPTION" "REQUIRES;LIBS" ${ARGN})
  if(ARG_LIBS)
    list(PREPEND ARG_LIBS "-L\${libdir}")
  endif()
  list(JOIN ARG_REQUIRES ", " ARG_REQUIRES)
  list(JOIN ARG_LIBS " " ARG_LIBS)
  set(folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  string(REGEX REPLACE "[^/]+" ".." way_up ${folder})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/package.pc.in ${PROJECT_BINARY_DIR}/${folder}/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${folder}/${name}.pc DESTINATION ${folder} COMPONENT development)
endfunction()
