#include "transport/nic/controllers.hpp"

#include <dlfcn.h>

#include <atomic>

#include "transport/metaroce/delay/controller.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::nic {
namespace {

// A list that only grows, so it needs no lock for a fork to leave held.
struct Loaded {
  std::string name;
  const metaroce_cc* controller;
  const Loaded* next;
};
constinit std::atomic<const Loaded*> loaded{nullptr};

}  // namespace

const metaroce_cc* find_controller(const std::string& name) {
  if (name == "baseline") return nullptr;
  if (name == protocol::delay_controller.name) return &protocol::delay_controller;
  for (const Loaded* each = loaded; each != nullptr; each = each->next) {
    if (each->name == name) return each->controller;
  }

  void* const library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) {
    throw settings::Error(std::string("cannot load the controller: ") + dlerror() +
                          "; set `controller` to \"delay\", \"baseline\" or the path of a shared object");
  }
  const auto* const controller = static_cast<const metaroce_cc*>(dlsym(library, "metaroce_cc"));
  dlclose(library);
  if (controller == nullptr || controller->version != METAROCE_CC_VERSION ||
      controller->evaluate == nullptr) {
    throw settings::Error(name + " is no controller: it must define `metaroce_cc`, of version " +
                          std::to_string(METAROCE_CC_VERSION) + ", as metaroce_cc.h describes");
  }
  auto* const added = new Loaded{name, controller, loaded};
  while (!loaded.compare_exchange_weak(added->next, added)) {
  }
  return controller;
}

}  // namespace metaroce::nic
