add_library(hybla MODULE hybla.c)
target_include_directories(hybla PRIVATE ${PROJECT_SOURCE_DIR}/transport/core)
set_target_properties(hybla PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/examples)
