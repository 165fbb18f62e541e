add_library(metaroce_monitor STATIC capture.cpp log.cpp monitor.cpp output_file.cpp report.cpp report_text.cpp service.cpp)
target_link_libraries(metaroce_monitor PUBLIC metaroce_protocol metaroce_link)
