#pragma once

#include "transport/core/metaroce_cc.h"

namespace metaroce::core {

// The default controller. It tells congestion from random loss by the queue that comes with it.
extern const metaroce_cc delay_controller;

}  // namespace metaroce::core
