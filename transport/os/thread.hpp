#pragma once

namespace metaroce::os {

// The first call of each thread of ours.
void begin_thread(const char* name);

}  // namespace metaroce::os
