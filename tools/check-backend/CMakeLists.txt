# The tests of the verbs use it too.
add_library(verbs_fixture STATIC fixture.cpp)
target_link_libraries(verbs_fixture PUBLIC metaroce_provider Threads::Threads)

metaroce_helper(check-backend tools main.cpp optional.cpp required.cpp)
target_link_libraries(check-backend PRIVATE verbs_fixture)
# Optimising takes long, and gains nothing.
target_compile_options(check-backend PRIVATE -O0)
set_target_properties(check-backend PROPERTIES INSTALL_RPATH $ORIGIN/../../${CMAKE_INSTALL_LIBDIR})
