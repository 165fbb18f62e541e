#pragma once

#include "transport/metaroce/metaroce_cc.h"

namespace metaroce::protocol {

// The default controller. It tells congestion from random loss by the queue that comes with it.
extern const metaroce_cc delay_controller;

}  // namespace metaroce::protocol
