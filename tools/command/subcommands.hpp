// Each subcommand declares its options, parses them, does its work and returns the exit status.
// An exception that it lets out is printed as one line.
#pragma once

#include "tools/command/arguments.hpp"

namespace metaroce::command {

int run(Arguments& arguments);
int env(Arguments& arguments);
int config(Arguments& arguments);
int stat(Arguments& arguments);
int ping(Arguments& arguments);
int doctor(Arguments& arguments);
int keygen(Arguments& arguments);
int serve(Arguments& arguments);
int check_backend(Arguments& arguments);
// Hands the whole command line to the Python package.
int python(Arguments& arguments);

}  // namespace metaroce::command
