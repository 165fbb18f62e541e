// Loads a back end, and checks that it can be used.
#pragma once

#include <stdexcept>
#include <string>

#include "shim/metaroce_shim.h"

namespace metaroce::shim {

// The back end that is part of the provider, and so has no file.
inline constexpr char built_in[] = "software";

// One line that names the file, the fault and the cure.
struct Unusable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The back end's table at this header's size, with null for each entry that it lacks. Throws Unusable.
metaroce_shim_ops load(const std::string& file);

// A device's file `backend` in sysfs, which tells the provider what to open.
struct Binding {
  static Binding parse(const std::string& text);
  std::string text() const { return backend + '\n' + interface + '\n' + beneath; }

  // It points into this.
  metaroce_shim_device device() const {
    return {sizeof(metaroce_shim_device), interface.c_str(), beneath.empty() ? nullptr : beneath.c_str()};
  }

  std::string backend = built_in;  // Or a file.
  std::string interface;
  std::string beneath;
};

}  // namespace metaroce::shim
