find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
# The distribution's own Python is the one that has its packages.
find_program(METAROCE_PYTHON python3 HINTS /usr/bin REQUIRED)

# Clang links the runtime into each program, so its builds serve only programs that it has instrumented.
set(sanitizer_preload "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND METAROCE_SANITIZE MATCHES "(a)ddress|(t)hread")
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=lib${CMAKE_MATCH_1}${CMAKE_MATCH_2}san.so
                  OUTPUT_VARIABLE sanitizer_preload OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(APPEND sanitizer_preload ":")
endif()

add_executable(metaroce
  arguments.cpp
  check_backend.cpp
  config.cpp
  doctor.cpp
  doctor_host.cpp
  doctor_netfilter.cpp
  echo.cpp
  env.cpp
  environment.cpp
  figures.cpp
  findings.cpp
  json.cpp
  keygen.cpp
  libraries.cpp
  main.cpp
  ping.cpp
  process.cpp
  prometheus.cpp
  python.cpp
  run.cpp
  serve.cpp
  stat.cpp
  stat_view.cpp
  table.cpp
)
target_link_libraries(metaroce PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
  metaroce_nic metaroce_serve metaroce_netdev metaroce_monitor metaroce_settings)
target_compile_definitions(metaroce PRIVATE METAROCE_VERSION="${PROJECT_VERSION}"
  METAROCE_PYTHON="${METAROCE_PYTHON}" METAROCE_SANITIZER_PRELOAD="${sanitizer_preload}")
set_source_files_properties(process.cpp PROPERTIES COMPILE_DEFINITIONS METAROCE_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
# Optimising the command takes long, and gains something only where it reads thousands of QPs' figures.
target_compile_options(metaroce PRIVATE -O0)
set_source_files_properties(json.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
install(TARGETS metaroce DESTINATION bin)
add_dependencies(metaroce metaroce-preload)

metaroce_helper(list-devices runtime list_devices.cpp)
target_link_libraries(list-devices PRIVATE PkgConfig::IBVERBS)
add_dependencies(metaroce list-devices)
