add_subdirectory(wire)
add_subdirectory(core)
add_subdirectory(link)
add_subdirectory(settings)
