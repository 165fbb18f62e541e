configure_file(metaroce.lua ${PROJECT_BINARY_DIR}/share/metaroce/wireshark/metaroce.lua COPYONLY)
