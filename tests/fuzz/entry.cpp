#include "tests/fuzz/input.hpp"

// An exception ends the process, and libFuzzer then saves the input.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  metaroce::fuzz::run(metaroce::fuzz::Input(std::as_bytes(std::span(bytes, size))));
  return 0;
}
