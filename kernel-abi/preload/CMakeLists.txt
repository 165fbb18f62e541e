# It needs libc alone, and runs before any sanitizer has started.
add_library(metaroce-preload MODULE
  commands.cpp descriptors.cpp folder.cpp lookup.cpp mappings.cpp open.cpp route.cpp sanitizers.cpp signals.cpp stat.cpp
  working_folder.cpp)
target_compile_options(metaroce-preload PRIVATE -fno-exceptions -fno-rtti -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
target_link_options(metaroce-preload PRIVATE -fno-sanitize=all LINKER:--as-needed,--no-undefined,-z,now)
target_link_libraries(metaroce-preload PRIVATE ${CMAKE_DL_LIBS})
# Our __fxstat must reach our own fstat: ThreadSanitizer's comes first, and calls __fxstat.
target_link_options(metaroce-preload PRIVATE LINKER:-Bsymbolic-functions)
# But what a program's own malloc gave us must go back to its own free.
target_link_options(metaroce-preload PRIVATE LINKER:--export-dynamic-symbol=free)
