#define CATCH_CONFIG_RUNNER
// The transport has a fault handler of its own, which some tests provoke.
#define CATCH_CONFIG_NO_POSIX_SIGNALS
#include "tests/support/catch.hpp"

int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
