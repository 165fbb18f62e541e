#include "provider/callbacks.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>

#include "provider/refusal.hpp"
#include "transport/settings/settings.hpp"
#include "transport/wire/planes.hpp"

namespace metaroce::provider {
namespace {

struct InForce {
  settings::Settings settings = settings::load();
  settings::Explanation explanation = settings::explain();
};

// Never destroyed: a program may connect a QP from its own destructors.
const InForce& in_force() {
  try {
    static const InForce& loaded = *new InForce;
    return loaded;
  } catch (const settings::Error& fault) {
    warn(fault.what());
    throw os::Error(EINVAL);
  }
}

wire::Address address_of(const ibv_gid& gid) { return wire::Address::from_bytes(gid.raw); }

int each_plane(const metaroce_shim_path* path, int (*visit)(void*, const metaroce_shim_path*),
               void* argument) {
  const wire::Path given{address_of(path->local), address_of(path->remote)};
  for (const wire::Path& each : wire::planes_of(given, in_force().settings.planes)) {
    metaroce_shim_path plane = *path;
    std::ranges::copy(each.local.bytes, plane.local.raw);
    std::ranges::copy(each.remote.bytes, plane.remote.raw);
    if (const int stop = visit(argument, &plane)) return stop;
  }
  return 0;
}

int each_key(const char* name, const ibv_gid* remote, int (*visit)(void*, const char*, const char*),
             void* argument) {
  const auto& [settings, explanation] = in_force();
  const auto named = std::ranges::find_if(settings.profiles, [&](const settings::NamedProfile& each) {
    return name ? each.name == name : &each.profile == &in_force().settings.profile_for(address_of(*remote));
  });
  const bool is_top = named == settings.profiles.end();
  if (name && is_top) return ENOENT;
  for (const auto& [key, value] : explanation.given_in(is_top ? "" : named->name)) {
    if (const int stop = visit(argument, key.c_str(), value.c_str())) return stop;
  }
  return 0;
}

}  // namespace

int visit_planes(const metaroce_shim_path* path, int (*visit)(void*, const metaroce_shim_path*),
                 void* argument) {
  return entry<each_plane>(path, visit, argument);
}

int visit_profile(const char* name, const ibv_gid* remote, int (*visit)(void*, const char*, const char*),
                  void* argument) {
  return entry<each_key>(name, remote, visit, argument);
}

// It takes no lock, which a fork could leave held. Once the table is full, it is silent.
void warn(const char* line) {
  static constinit std::array<std::atomic<size_t>, 128> printed{};
  const size_t hash = std::hash<std::string_view>{}(line) | 1;
  for (std::atomic<size_t>& place : printed) {
    size_t found = 0;
    if (place.compare_exchange_strong(found, hash)) std::fprintf(stderr, "metaroce: %s\n", line);
    if (found == 0 || found == hash) return;
  }
}

}  // namespace metaroce::provider
