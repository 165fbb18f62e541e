// Opens every MetaRoCE device through the system's libibverbs, and prints its name. `doctor` runs it.
#include <infiniband/verbs.h>

#include <cstdio>

#include "transport/netdev/device_name.hpp"

int main() {
  ibv_device** const devices = ibv_get_device_list(nullptr);
  if (devices == nullptr) {
    std::perror("cannot list the devices");
    return 1;
  }
  int status = 0;
  for (ibv_device** device = devices; *device != nullptr && status == 0; ++device) {
    const char* const name = ibv_get_device_name(*device);
    if (!metaroce::netdev::is_device_name(name)) continue;
    if (ibv_context* const context = ibv_open_device(*device)) {
      std::puts(name);
      ibv_close_device(context);
    } else {
      std::perror(name);
      status = 1;
    }
  }
  ibv_free_device_list(devices);
  return status;
}
