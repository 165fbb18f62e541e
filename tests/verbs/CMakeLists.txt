# Programs against stock libibverbs. Each subject is a file, a Catch2 tag and a test.
set(subjects
  cq datagram device events give_up limits memory planes process promises protection qp_state rccl rdma
  send send_batch srq stacked tags threads unordered window)
list(TRANSFORM subjects APPEND _test.cpp OUTPUT_VARIABLE sources)

metaroce_test_program(verbs SOURCES ${sources} LIBRARIES verbs_fixture)
add_dependencies(verbs_test metaroce metaroce_verbs_backend)
add_dependencies(unit_tests verbs_test)

# Further arguments are settings, as METAROCE_<KEY>=VALUE.
function(verbs_test name subject)
  add_test(NAME verbs.${name} COMMAND
    ${CMAKE_CURRENT_SOURCE_DIR}/on_test_host ${PROJECT_BINARY_DIR}/bin/metaroce ${ARGN} --
    $<TARGET_FILE:verbs_test> [${subject}])
  set_tests_properties(verbs.${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

list(REMOVE_ITEM subjects give_up promises stacked unordered)
foreach(subject IN LISTS subjects)
  verbs_test(${subject} ${subject})
endforeach()
verbs_test(give_up give_up METAROCE_HRNR_LIMIT=200ms)
foreach(subject events srq threads window)
  verbs_test(${subject}.workers ${subject} METAROCE_THREADS=3)
endforeach()

set(lossy METAROCE_INJECT_LOSS=0.1 METAROCE_INJECT_REORDER=0.2)
foreach(subject promises rccl rdma send srq tags unordered)
  verbs_test(${subject}.lossy ${subject} ${lossy})
endforeach()
verbs_test(rdma.garbled rdma METAROCE_INJECT_DUPLICATE=0.2 METAROCE_INJECT_CORRUPT=0.05)
verbs_test(broken_promises.lossy broken_promises ${lossy} METAROCE_RC_ORDERING=false)

# Writes by MRC, and the other verbs beside them.
set(mrc METAROCE_TRANSPORT=mrc)
foreach(subject events memory planes protection qp_state rdma window)
  verbs_test(${subject}.mrc ${subject} ${mrc})
endforeach()
foreach(subject promises rccl rdma srq)
  verbs_test(${subject}.mrc.lossy ${subject} ${mrc} ${lossy})
endforeach()

# The `verbs` back end, on the DRIVER QPs of the software NIC.
set(stacked METAROCE_BACKENDS=verbs:software)
foreach(subject events process send srq stacked tags threads)
  verbs_test(${subject}.stacked ${subject} ${stacked})
endforeach()
foreach(subject promises rdma)
  verbs_test(${subject}.stacked.lossy ${subject} ${stacked} ${lossy})
endforeach()

# For the end-to-end tests.
add_executable(patterned-write programs/patterned_write.cpp)
target_link_libraries(patterned-write PRIVATE verbs_fixture)
# The tests may run a copy of the build tree.
set_target_properties(patterned-write PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(dlopen-client programs/dlopen_client.cpp)
target_include_directories(dlopen-client SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIRS})
target_link_libraries(dlopen-client PRIVATE ${CMAKE_DL_LIBS})
