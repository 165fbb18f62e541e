#include "provider/release.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace metaroce::provider {
namespace {

using Path = std::array<char, PATH_MAX>;

Path library_path() {
  Path path{"libibverbs"};
  if (void* library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
    link_map* map = nullptr;
    Path resolved{};
    if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 &&
        realpath(map->l_name, resolved.data())) {
      path = resolved;
    }
    dlclose(library);
  }
  return path;
}

}  // namespace

std::optional<int> loaded_release() {
  const Path path = library_path();
  const char* slash = std::strrchr(path.data(), '/');
  const char* version = slash ? std::strstr(slash, ".so.1.") : nullptr;
  int release = 0;
  if (version && std::sscanf(version, ".so.1.%*d.%d", &release) == 1) return release;
  return std::nullopt;
}

void report_wrong_release() {
  std::fprintf(stderr,
               "metaroce: built for the libibverbs of rdma-core %d, but this program loaded %s; build "
               "metaroce again with PKG_CONFIG_PATH set to that library's pkgconfig directory\n",
               METAROCE_RDMA_CORE, library_path().data());
}

}  // namespace metaroce::provider
