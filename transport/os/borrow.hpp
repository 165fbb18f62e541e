// Passing a socket from a process that cannot answer, as when it is stopped.
#pragma once

#include <functional>
#include <string>

#include "transport/os/fd.hpp"

namespace metaroce::os {

// Tells the other processes of this user where the socket is, for as long as the result is open.
Fd offer_socket(const std::string& topic, int socket);

// Copies the sockets on offer, until one `suits`. The kernel allows that only where it would a debugger.
bool borrow_socket(const std::string& topic, const std::function<bool(Fd)>& suits);

}  // namespace metaroce::os
