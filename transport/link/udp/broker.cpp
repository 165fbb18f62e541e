#include "transport/link/udp/broker.hpp"

#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <thread>

#include "transport/link/udp/port_group.hpp"
#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::link {
namespace {

// Patience is counted in turns, so that time spent stopped does not use it up.
constexpr std::chrono::milliseconds turn(10);
constexpr int turns_for_answer = 500;

// A user namespace that does not map root shows it as nobody.
bool may_be_root(uid_t user) {
  if (user == 0) return true;
  uid_t unmapped = 0;
  std::ifstream("/proc/sys/kernel/overflowuid") >> unmapped;
  uint64_t inside = 0, outside = 0, count = 0;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
  return user == unmapped && count != UINT32_MAX;
}

bool await(int connection, int& turns) {
  for (pollfd polled{connection, POLLIN}; turns > 0;) {
    const int ready = poll(&polled, 1, turn.count());
    if (ready > 0) return true;
    turns -= ready == 0 || errno != EINTR;
  }
  return false;
}

// False: the service has ended meanwhile, or is stopped.
bool receive_reply(int connection, int& turns, Broker::Reply& reply, os::Fd* socket) {
  if (!await(connection, turns) || recv(connection, &reply, sizeof reply, 0) != sizeof reply) return false;
  if (socket == nullptr || reply.error != 0) return true;
  if (!await(connection, turns)) return false;
  auto parcel = os::receive_parcel(connection);
  if (!parcel && errno == EMFILE) throw os::system_error("take a socket from `metaroce serve`");
  if (!parcel || parcel->descriptors.empty()) return false;
  *socket = std::move(parcel->descriptors[0]);
  return true;
}

}  // namespace

std::optional<Broker> Broker::find(uint16_t port) {
  if (os::connect_to(name(port), SOCK_SEQPACKET) || errno == EAGAIN) return Broker(port);
  // Served processes keep their slots without the service, and a new group would take the same numbers.
  try {
    if (!os::names_from(name(port) + "/").empty()) return Broker(port);
  } catch (const os::Error& error) {
    if (error.code == EMFILE) throw;
  }
  return std::nullopt;
}

Broker::Reply Broker::ask(const Request& request, Wait wait, os::Fd* socket) const {
  const os::NoCancel no_cancel;
  const std::string port = "UDP port " + std::to_string(port_);
  for (int turns = turns_for_answer; turns > 0; --turns) {
    const os::Fd connection = os::connect_to(name(port_), SOCK_SEQPACKET);
    if (!connection && errno == EMFILE) throw os::system_error("ask `metaroce serve`");
    if (connection) {
      if (const uid_t user = os::peer_user(connection.get()).value_or(-1); !may_be_root(user)) {
        throw os::Error(EPERM, "the `metaroce serve` of " + port + " is not root's, but that of uid " +
                                   std::to_string(user) + "; end it");
      }
      Reply reply;
      if (send(connection.get(), &request, sizeof request, MSG_NOSIGNAL) == sizeof request &&
          receive_reply(connection.get(), turns, reply, socket)) {
        if (reply.error != EPROTO) return reply;
        throw os::Error(EPROTO, "`metaroce serve` is of another version; upgrade the older of the two");
      }
    }
    if (wait == Wait::no) break;
    std::this_thread::sleep_for(turn);
  }
  throw os::Error(ETIMEDOUT, port +
                                 " is shared by `metaroce serve`, which does not answer; have root start "
                                 "it again (`systemctl restart metaroce`)");
}

std::string Broker::join() const {
  const Reply reply = ask({.kind = Request::Kind::join}, Wait::for_restart);
  if (reply.error != 0) throw os::system_error("join `metaroce serve`", reply.error);
  return group_name(port_, reply.group);
}

std::optional<Broker::Grant> Broker::claim(unsigned limit, unsigned first) const {
  const bool is_wish = limit < max_slots && limit != first + 1;
  try {
    os::Fd socket;
    const Reply reply = ask({.kind = Request::Kind::claim, .slot = first, .limit = limit},
                            is_wish ? Wait::no : Wait::for_restart, &socket);
    if (reply.error == EBUSY) return std::nullopt;
    if (reply.error == EDQUOT) {
      throw os::Error(EBUSY, "your processes have all " + std::to_string(reply.share) +
                                 " slots that a user may have; end some, or have root raise `metaroce serve "
                                 "--share`");
    }
    if (reply.error != 0 || reply.slot >= max_slots)
      throw os::system_error("get a slot from `metaroce serve`", reply.error != 0 ? reply.error : EPROTO);
    return Grant{reply.slot, std::move(socket), reply.mailbox, reply.had_other_user != 0};
  } catch (const os::Error&) {
    if (!is_wish) throw;
    return std::nullopt;
  }
}

bool Broker::bind(uint32_t service, unsigned slot) const {
  const int error =
      ask({.kind = Request::Kind::bind, .slot = slot, .service = service}, Wait::for_restart).error;
  if (error == EDQUOT) throw os::Error(ENOSPC, "you have as many listeners as a user may have; close some");
  if (error != 0 && error != EADDRINUSE) throw os::system_error("steer one more listener", error);
  return error == 0;
}

void Broker::unbind(uint32_t service, unsigned slot) const noexcept try {
  ask({.kind = Request::Kind::unbind, .slot = slot, .service = service}, Wait::no);
} catch (const std::exception&) {
  return;
}

}  // namespace metaroce::link
