metaroce_unit_test(settings SOURCES settings_test.cpp LIBRARIES metaroce_settings)
target_compile_definitions(settings_test PRIVATE SETTINGS_PAGE="${PROJECT_SOURCE_DIR}/docs/settings.md")
