metaroce_helper(check-backend tools main.cpp optional.cpp required.cpp ${PROJECT_SOURCE_DIR}/tests/verbs/fixture.cpp)
target_link_libraries(check-backend PRIVATE metaroce_provider Threads::Threads)
# Optimising takes long, and gains nothing.
target_compile_options(check-backend PRIVATE -O0)
set_target_properties(check-backend PROPERTIES INSTALL_RPATH $ORIGIN/../../${CMAKE_INSTALL_LIBDIR})
