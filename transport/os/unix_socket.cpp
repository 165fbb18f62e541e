#include "transport/os/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>

#include "transport/os/system.hpp"

namespace metaroce::os {
namespace {

using Attach = int (*)(int, const sockaddr*, socklen_t);

bool attach_to(Attach attach, int socket, std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + length;
  return attach(socket, reinterpret_cast<sockaddr*>(&address), size) == 0;
}

Fd open_with(Attach attach, std::string_view name, int type) {
  Fd fd(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd || !attach_to(attach, fd.get(), name)) return {};
  return fd;
}

constexpr size_t most_descriptors = 4;

struct Envelope {
  uint8_t label = 0;
  iovec data{&label, sizeof label};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Fd bind_to(std::string_view name, int type) { return open_with(bind, name, type); }

Fd listen_at(std::string_view name, int type) {
  Fd fd = bind_to(name, type);
  if (!fd || listen(fd.get(), SOMAXCONN) != 0) return {};
  return fd;
}

Fd connect_to(std::string_view name, int type) { return open_with(connect, name, type); }

Fd accept_from(int listener) { return Fd(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)); }

std::pair<Fd, Fd> open_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
  return {Fd(ends[0]), Fd(ends[1])};
}

bool give_name(int socket, std::string_view name) { return attach_to(bind, socket, name); }

bool has_name(int socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  return getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
         size > offsetof(sockaddr_un, sun_path);
}

std::set<std::string> names_from(const std::string& prefix) {
  std::ifstream sockets("/proc/thread-self/net/unix");
  if (!sockets) throw system_error("read /proc/net/unix");
  const std::string marker = " @" + prefix;
  std::set<std::string> names;
  for (std::string line; std::getline(sockets, line);) {
    if (const size_t at = line.find(marker); at != std::string::npos) names.insert(line.substr(at + 2));
  }
  return names;
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

std::optional<uid_t> peer_user(int socket) {
  const auto peer = peer_of(socket);
  return peer ? std::optional(peer->uid) : std::nullopt;
}

bool send_parcel(int socket, uint8_t label, std::initializer_list<int> descriptors) {
  Envelope envelope{label};
  const size_t size = descriptors.size() * sizeof(int);
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(size);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.begin(), size);
  envelope.message.msg_controllen = CMSG_SPACE(size);
  return sendmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

std::optional<Parcel> receive_parcel(int socket, int flags) {
  Parcel parcel;
  parcel.descriptors.reserve(most_descriptors);  // Once they have come, a failure would leak them.
  Envelope envelope;
  const ssize_t received = recvmsg(socket, &envelope.message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (received == 0) errno = ECONNRESET;
  if (received <= 0) return std::nullopt;

  parcel.label = envelope.label;
  const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      parcel.descriptors.emplace_back(fd);
    }
  }
  if (envelope.message.msg_flags & MSG_CTRUNC) {
    errno = EMFILE;
    return std::nullopt;
  }
  return parcel;
}

}  // namespace metaroce::os
