#pragma once

#include <string>

#include "transport/metaroce/metaroce_cc.h"

namespace metaroce::nic {

// The controller that the setting names; null for "baseline". Only the first call for a name reads a file,
// so that one is made with no worker's lock held. Throws settings::Error.
const metaroce_cc* find_controller(const std::string& name);

}  // namespace metaroce::nic
