#include "transport/link/door.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#include "transport/link/system.hpp"
#include "transport/link/udp_socket.hpp"
#include "transport/link/unix_socket.hpp"

namespace metaroce::link {
namespace {

// Of everything that members share: the memory, the locks, the filter and handed-on packets.
constexpr uint8_t group_version = 1;

// Patience is counted in turns, not read from a clock, so that time spent stopped does not use it up.
constexpr int turn_ms = 10;
constexpr int turns_for_answer = 500;
constexpr int turns_between_knocks = 50;
constexpr int turns_for_port = 150;  // The sockets of a dying group may outlast its door.

Error port_taken(uint16_t port, const std::string& holder, const std::string& cure, int code = EADDRINUSE) {
  return {code, "UDP port " + std::to_string(port) + " is held by " + holder + "; " + cure +
                    ", or set METAROCE_UDP_PORT to another port on every host"};
}

std::string how_to_find(uint16_t port) { return "`ss -ulpn sport = " + std::to_string(port) + "`"; }

void wait_a_turn(const std::vector<Fd>& connections) {
  std::vector<pollfd> polled;
  polled.reserve(connections.size());
  for (const Fd& connection : connections) polled.push_back({connection.get(), POLLIN});
  // A signal, such as a profiler's, must not shorten the turn; the kernel leaves the rest in `left`.
  timespec left{.tv_nsec = turn_ms * 1'000'000};
  while (syscall(SYS_ppoll, polled.data(), polled.size(), &left, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

Door::Door(uint16_t port, size_t memory_size)
    : port_(port), user_(geteuid()), spare_(eventfd(0, EFD_CLOEXEC)) {
  const std::string name = "metaroce/port/" + std::to_string(port);
  // A member may take our connection and then stop, so we knock again, and listen for every answer.
  std::vector<Fd> knocks;
  for (int turn = 0, refusals = 0; turn < turns_for_answer; ++turn) {
    if (knocks.empty() || turn % turns_between_knocks == 0) {
      if (Fd knock = connect_to(name, SOCK_SEQPACKET)) {
        check_owner(knock.get());
        knocks.push_back(std::move(knock));
      } else if (listener_ = listen_at(name, SOCK_SEQPACKET); listener_) {
        if (found(memory_size)) return;
        listener_ = {};
        if (++refusals == turns_for_port) {
          throw port_taken(port, "another program", "end it (" + how_to_find(port) + " names it)");
        }
      } else if (errno != EADDRINUSE) {
        throw system_error("open the Unix socket @" + name);
      }
    }
    wait_a_turn(knocks);
    for (Fd& knock : knocks) {
      if (accept_welcome(knock.get())) return;
      if (errno != EAGAIN) knock = {};
    }
    std::erase_if(knocks, [](const Fd& knock) { return !knock; });
  }
  throw port_taken(port, "MetaRoCE programs that do not answer, as when all are stopped",
                   "resume or end them (" + how_to_find(port) + " names them)", ETIMEDOUT);
}

bool Door::found(size_t memory_size) {
  // With SO_REUSEPORT we could slip into some other program's group, and not know our index.
  if (const Fd probe = open_udp_socket(); !probe || !bind_port(probe.get(), port_)) {
    if (errno == EADDRINUSE) return false;
    throw system_error("bind UDP port " + std::to_string(port_));
  }
  memory_ = Fd(memfd_create("metaroce-port", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory_ || ftruncate(memory(), memory_size) != 0) throw system_error("make shared memory");
  fcntl(memory(), F_ADD_SEALS, F_SEAL_SHRINK);
  vault_ = Vault::create();
  try {
    vault_.fetch(0, port_);
  } catch (const Error& error) {
    if (error.code == EADDRINUSE) return false;
    throw;
  }
  return true;
}

void Door::check_owner(int connection) const {
  const auto owner = peer_user(connection);
  if (!owner) throw system_error("learn who holds UDP port " + std::to_string(port_));
  if (*owner == user_) return;
  throw port_taken(port_, "the MetaRoCE programs of another user (uid " + std::to_string(*owner) + ")",
                   "run as that user, wait for them to end");
}

bool Door::accept_welcome(int connection) {
  auto parcel = receive_parcel(connection);
  if (!parcel && errno == EMFILE) throw system_error("share UDP port " + std::to_string(port_));
  if (!parcel) return false;
  if (parcel->label != group_version || parcel->descriptors.size() != 4) {
    throw port_taken(port_, "programs that use another version of MetaRoCE", "end them");
  }
  listener_ = std::move(parcel->descriptors[0]);
  memory_ = std::move(parcel->descriptors[1]);
  vault_ = {std::move(parcel->descriptors[2]), std::move(parcel->descriptors[3])};
  return true;
}

void Door::admit() {
  // Anyone may knock, so a call does a bounded amount of work.
  for (int answered = 0; answered < 16; ++answered) {
    Fd guest = accept_from(descriptor());
    if (!guest && errno == EMFILE) {
      spare_ = {};
      guest = accept_from(descriptor());
    }
    if (!guest) break;
    if (peer_user(guest.get()) != user_) continue;
    send_parcel(guest.get(), group_version, {descriptor(), memory(), vault_.in.get(), vault_.out.get()});
  }
  if (!spare_) spare_ = Fd(eventfd(0, EFD_CLOEXEC));
}

}  // namespace metaroce::link
