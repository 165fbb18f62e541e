# What docs/reliability.md promises, against stock libibverbs on the host of the verbs tests.
add_executable(fault-peer peer.cpp)
target_link_libraries(fault-peer PRIVATE verbs_fixture)

metaroce_test_program(faults
  SOURCES allocation_test.cpp host_test.cpp memory_test.cpp process_test.cpp unmap_test.cpp
  LIBRARIES verbs_fixture metaroce_link ${CMAKE_DL_LIBS})
add_dependencies(faults_test fault-peer metaroce)
add_dependencies(unit_tests faults_test)

# Further arguments are settings, as METAROCE_<KEY>=VALUE.
function(faults_test subject)
  add_test(NAME faults.${subject} COMMAND
    ${PROJECT_SOURCE_DIR}/tests/verbs/on_test_host ${PROJECT_BINARY_DIR}/bin/metaroce ${ARGN} --
    $<TARGET_FILE:faults_test> [${subject}])
  set_tests_properties(faults.${subject} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

faults_test(allocation METAROCE_INJECT_LOSS=0.02 METAROCE_INJECT_REORDER=0.2)
faults_test(clock METAROCE_INJECT_LOSS=0.1)
faults_test(host METAROCE_SAME_HOST=link METAROCE_SOURCE_PORTS=2)
faults_test(memory)
# UBSan needs descriptors of its own, and the others start a device or a process too often to be sanitized.
if(NOT METAROCE_SANITIZE)
  faults_test(allocation_sweep)
  faults_test(descriptors)
  faults_test(unmap)
  add_test(NAME faults.unmap.interposed COMMAND
    ${PROJECT_SOURCE_DIR}/tests/verbs/on_test_host ${PROJECT_BINARY_DIR}/bin/metaroce --
    env FORBID_USERFAULTFD=1 $<TARGET_FILE:faults_test> [unmap])
  set_tests_properties(faults.unmap.interposed PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
  faults_test(process METAROCE_HRNR_LIMIT=60s)
endif()
