install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/perftest-patches TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME metaroce)

find_program(LOWDOWN lowdown)
if(NOT LOWDOWN OR CMAKE_CROSSCOMPILING)
  message(STATUS "No manual pages or settings file: they need lowdown, and a command that runs here")
  return()
endif()

set(made ${CMAKE_CURRENT_BINARY_DIR}/made)
file(GLOB_RECURSE calls CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/provider/*.[37].md)
set(settings ${PROJECT_SOURCE_DIR}/docs/settings.md)
add_custom_command(
  OUTPUT ${made}/config.toml VERBATIM
  DEPENDS generate.py metaroce.1.md ${settings} ${calls} metaroce ${METAROCE_PYTHON_PACKAGE}
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${made}
  COMMAND ${METAROCE_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
          ${LOWDOWN} $<TARGET_FILE:metaroce> ${made} ${settings} ${calls})
add_custom_target(manual ALL DEPENDS ${made}/config.toml)

install(FILES ${made}/config.toml DESTINATION share/metaroce)
install(DIRECTORY ${made}/man1 ${made}/man5 TYPE MAN)
install(DIRECTORY ${made}/man3 ${made}/man7 TYPE MAN COMPONENT development OPTIONAL)
