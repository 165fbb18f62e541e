# The runs that measure rates would take a sanitizer minutes.
if(METAROCE_SANITIZE)
  set(chosen "~[rate]")
endif()
metaroce_unit_test(mrc SOURCES mrc_test.cpp LIBRARIES metaroce_sim ARGUMENTS ${chosen})
