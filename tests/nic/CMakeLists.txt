metaroce_unit_test(nic SOURCES keys_test.cpp qp_numbers_test.cpp LIBRARIES metaroce_nic)
