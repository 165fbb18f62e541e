#pragma once

#include "tools/command/process.hpp"

namespace metaroce::command {

// Adds what makes UCX, Open MPI, NCCL and RCCL choose our devices, except what the user has set in a variable
// or in the library's own file. Call it last: it also has mpirun pass all of `environment` to other hosts.
void add_library_settings(Environment& environment);

}  // namespace metaroce::command
