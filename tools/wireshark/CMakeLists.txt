configure_file(metaroce.lua ${PROJECT_BINARY_DIR}/share/metaroce/wireshark/metaroce.lua COPYONLY)
install(FILES metaroce.lua DESTINATION share/metaroce/wireshark COMPONENT tools)
