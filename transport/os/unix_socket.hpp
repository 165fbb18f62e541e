// Abstract Unix sockets: names that have the scope of a UDP port, and vanish with their last holder.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transport/os/fd.hpp"

namespace metaroce::os {

// Nothing here blocks. A call that fails returns an empty value and leaves errno set.
Fd bind_to(std::string_view name, int type);
Fd listen_at(std::string_view name, int type);
Fd connect_to(std::string_view name, int type);
Fd accept_from(int listener);
// Of SOCK_SEQPACKET.
std::pair<Fd, Fd> open_pair();

bool give_name(int socket, std::string_view name);
bool has_name(int socket);
// The names in this network namespace that begin so. Throws Error.
std::set<std::string> names_from(const std::string& prefix);

// Who is at the other end of a connection; for the side that connected, who began to listen.
std::optional<ucred> peer_of(int socket);
std::optional<uid_t> peer_user(int socket);

// One byte, with up to four descriptors.
struct Parcel {
  uint8_t label = 0;
  std::vector<Fd> descriptors;
};
bool send_parcel(int socket, uint8_t label, std::initializer_list<int> descriptors);
std::optional<Parcel> receive_parcel(int socket, int flags = 0);

}  // namespace metaroce::os
