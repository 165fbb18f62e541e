foreach(script metaroce.lua mrc.lua)
  configure_file(${script} ${PROJECT_BINARY_DIR}/share/metaroce/wireshark/${script} COPYONLY)
  install(FILES ${script} DESTINATION share/metaroce/wireshark COMPONENT tools)
endforeach()
