// What back ends ask of the provider besides events: the user's settings, and the user's attention.
// metaroce_shim_host describes each.
#pragma once

#include "shim/metaroce_shim.h"

namespace metaroce::provider {

int visit_planes(const metaroce_shim_path* path, int (*visit)(void*, const metaroce_shim_path*),
                 void* argument);
int visit_profile(const char* name, const ibv_gid* remote, int (*visit)(void*, const char*, const char*),
                  void* argument);
void warn(const char* line);

}  // namespace metaroce::provider
