add_subdirectory(wire)
add_subdirectory(link)
add_subdirectory(settings)
