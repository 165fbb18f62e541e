metaroce_unit_test(psp SOURCES key_file_test.cpp psp_test.cpp LIBRARIES metaroce_psp)
