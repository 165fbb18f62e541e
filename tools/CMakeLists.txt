# This folder is also the Python package `metaroce`: tools/lab is metaroce.lab.
file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.py)
list(FILTER sources EXCLUDE REGEX ^manual/)
foreach(source IN LISTS sources)
  set(copy ${PROJECT_BINARY_DIR}/share/metaroce/python/metaroce/${source})
  add_custom_command(
    OUTPUT ${copy} DEPENDS ${source} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${copy})
  list(APPEND copies ${copy})
  get_filename_component(folder share/metaroce/python/metaroce/${source} DIRECTORY)
  install(FILES ${source} DESTINATION ${folder} COMPONENT tools)
endforeach()
add_custom_target(python_package ALL DEPENDS ${copies})
set(METAROCE_PYTHON_PACKAGE python_package ${copies})

add_subdirectory(command)
add_subdirectory(bench)
add_subdirectory(check/agent)
add_subdirectory(check-backend)
add_subdirectory(lab)
add_subdirectory(manual)
add_subdirectory(sim)
add_subdirectory(soak)
add_subdirectory(wireshark)
