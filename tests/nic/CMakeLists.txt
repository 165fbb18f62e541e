metaroce_unit_test(nic SOURCES qp_numbers_test.cpp scheduler_test.cpp LIBRARIES metaroce_nic)
