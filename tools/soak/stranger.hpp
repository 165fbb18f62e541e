#pragma once

#include <iosfwd>

namespace metaroce::soak {

// Reads what two ends said when they were opened. Then sends the first the Write that it expects next of the
// second, right in all but this host's address.
void send_as_stranger(std::istream& contacts);

}  // namespace metaroce::soak
