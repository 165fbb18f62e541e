file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS metaroce/*.py)
foreach(source IN LISTS sources)
  set(copy ${PROJECT_BINARY_DIR}/share/metaroce/python/${source})
  add_custom_command(
    OUTPUT ${copy} DEPENDS ${source} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${copy})
  list(APPEND copies ${copy})
endforeach()
add_custom_target(python_package ALL DEPENDS ${copies})
set(METAROCE_PYTHON_PACKAGE python_package ${copies} PARENT_SCOPE)
install(DIRECTORY metaroce DESTINATION share/metaroce/python COMPONENT tools PATTERN __pycache__ EXCLUDE)
