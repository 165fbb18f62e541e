// Abstract Unix sockets: names that have the scope of a UDP port, and vanish with their last holder.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "transport/link/fd.hpp"

namespace metaroce::link {

// Nothing here blocks. A call that fails returns an empty value and leaves errno set.
Fd bind_to(std::string_view name, int type);
Fd listen_at(std::string_view name, int type);
Fd connect_to(std::string_view name, int type);
Fd accept_from(int listener);

// Who is at the other end of a connection; for the side that connected, who began to listen.
std::optional<uid_t> peer_user(int socket);

// One byte, with up to four descriptors.
struct Parcel {
  uint8_t label = 0;
  std::vector<Fd> descriptors;
};
bool send_parcel(int socket, uint8_t label, std::initializer_list<int> descriptors);
std::optional<Parcel> receive_parcel(int socket, int flags = 0);

}  // namespace metaroce::link
