find_package(Catch2 REQUIRED)

# All that ctest runs.
add_custom_target(unit_tests)

# A Catch2 program, build/tests/bin/NAME_test, made of SOURCES and linked to LIBRARIES.
function(metaroce_test_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE catch_main ${ARG_LIBRARIES})
  # Assertions compile slowly when optimised, and gain nothing by it.
  target_compile_options(${name}_test PRIVATE -O0)
endfunction()

# The same, run by ctest with ARGUMENTS.
function(metaroce_unit_test name)
  cmake_parse_arguments(ARG "" "" "ARGUMENTS" ${ARGN})
  metaroce_test_program(${name} ${ARG_UNPARSED_ARGUMENTS})
  add_dependencies(unit_tests ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test ${ARG_ARGUMENTS})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200)
endfunction()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

add_library(catch_main STATIC support/catch_main.cpp)
target_link_libraries(catch_main PUBLIC Catch2::Catch2)
target_compile_options(catch_main PRIVATE -O0)

add_subdirectory(link)
add_subdirectory(settings)
add_subdirectory(kernel-abi)
add_subdirectory(wire)
add_subdirectory(psp)
add_subdirectory(protocol)
add_subdirectory(engine)
add_subdirectory(sim)
add_subdirectory(mrc)
add_subdirectory(nic)
add_subdirectory(verbs)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(collectives)
add_subdirectory(guest)
add_subdirectory(aarch64)
