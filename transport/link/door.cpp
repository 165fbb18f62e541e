#include "transport/link/door.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#include "transport/link/borrow.hpp"
#include "transport/link/system.hpp"
#include "transport/link/unix_socket.hpp"

namespace metaroce::link {
namespace {

// Of everything that members share: the memory, the locks, the filter and handed-on packets.
constexpr uint8_t group_version = 2;

// Patience is counted in turns, not read from a clock, so that time spent stopped does not use it up.
constexpr int turn_ms = 10;
constexpr int turns_for_answer = 500;
constexpr int turns_between_knocks = 50;
constexpr int turns_before_borrowing = 20;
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

// `count` descriptors; or none, with errno.
std::vector<Fd> take_parcel(int socket, size_t count, uint16_t port, int flags = 0) {
  auto parcel = receive_parcel(socket, flags);
  if (!parcel && errno == EMFILE) throw system_error("share UDP port " + std::to_string(port));
  if (!parcel) return {};
  if (parcel->label != group_version || parcel->descriptors.size() != count) {
    throw port_taken(port, "programs that use another version of MetaRoCE", "end them");
  }
  return std::move(parcel->descriptors);
}

}  // namespace

Door::Door(uint16_t port, size_t memory_size)
    : port_(port),
      size_(header_size + memory_size),
      name_("metaroce/port/" + std::to_string(port)),
      user_(geteuid()),
      spare_(eventfd(0, EFD_CLOEXEC)) {
  static_assert(sizeof(Vault::Index) <= header_size);
  const auto enter_with = [this](Fd ring) { return enter(unpack(std::move(ring))); };
  // A member may take our connection and then stop, so we knock again, and listen for every answer.
  std::vector<Fd> knocks;
  for (int turn = 0; turn < turns_for_answer; ++turn) {
    if (knocks.empty() || turn % turns_between_knocks == 0) {
      if (Fd knock = connect_to(name_, SOCK_SEQPACKET)) {
        check_owner(knock.get());
        knocks.push_back(std::move(knock));
      } else if (enter(found())) {
        return;
      }
    }
    wait_a_turn(knocks);
    for (Fd& knock : knocks) {
      if (auto ring = take_parcel(knock.get(), 1, port_); !ring.empty()) {
        if (enter_with(std::move(ring[0]))) return;
      } else if (errno != EAGAIN) {
        knock = {};
      }
    }
    std::erase_if(knocks, [](const Fd& knock) { return !knock; });
    if (turn % turns_between_knocks == turns_before_borrowing && borrow_socket(rings(), enter_with)) return;
  }
  throw port_taken(port, "MetaRoCE programs that do not answer, as when all are stopped",
                   "resume or end them (" + how_to_find(port) + " names them)", ETIMEDOUT);
}

// The name comes last, so that whoever finds it taken can borrow a whole group.
Door::Keys Door::found() const {
  Keys keys;
  keys.memory = Fd(memfd_create("metaroce-port", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!keys.memory || ftruncate(keys.memory.get(), size_) != 0) throw system_error("make shared memory");
  fcntl(keys.memory.get(), F_ADD_SEALS, F_SEAL_SHRINK);
  keys.mapping = SharedMemory(keys.memory.get(), size_);
  keys.vault = Vault::create(keys.mapping.as<Vault::Index>());
  keys.listener = Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

  auto [sender, ring] = open_pair();
  if (!keys.listener || !ring ||
      !send_parcel(sender.get(), group_version,
                   {keys.listener.get(), keys.memory.get(), keys.vault.in.get(), keys.vault.out.get()})) {
    throw system_error("share UDP port " + std::to_string(port_));
  }
  keys.ring = std::move(ring);
  keys.offer = offer_socket(rings(), keys.ring.get());
  if (give_name(keys.listener.get(), name_)) return keys;
  if (errno != EADDRINUSE) throw system_error("open the Unix socket @" + name_);
  return {};
}

Door::Keys Door::unpack(Fd ring) const {
  Fd offer = offer_socket(rings(), ring.get());
  auto held = take_parcel(ring.get(), 4, port_, MSG_PEEK);
  // A founder that lost the race, or has not yet run it, has no door.
  if (held.empty() || !has_name(held[0].get())) return {};
  SharedMemory mapping(held[1].get(), size_);
  Vault vault{std::move(held[2]), std::move(held[3]), &mapping.as<Vault::Index>()};
  return {std::move(offer),   std::move(ring),    std::move(held[0]),
          std::move(held[1]), std::move(mapping), std::move(vault)};
}

// Takes the founder's last steps, in case it has not. False: there are no keys, or the port is not free yet.
bool Door::enter(Keys keys) {
  if (!keys.ring) return false;
  if (listen(keys.listener.get(), SOMAXCONN) != 0) throw system_error("open the Unix socket @" + name_);
  try {
    keys.vault.fetch(0, port_);
  } catch (const Error& error) {
    if (error.code != EADDRINUSE) throw;
    if (++refusals_ < turns_for_port) return false;
    throw port_taken(port_, "another program", "end it (" + how_to_find(port_) + " names it)");
  }
  keys_ = std::move(keys);
  return true;
}

void Door::check_owner(int connection) const {
  const auto owner = peer_user(connection);
  if (!owner) throw system_error("learn who holds UDP port " + std::to_string(port_));
  if (*owner == user_) return;
  throw port_taken(port_, "the MetaRoCE programs of another user (uid " + std::to_string(*owner) + ")",
                   "run as that user, wait for them to end");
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
    send_parcel(guest.get(), group_version, {keys_.ring.get()});
  }
  if (!spare_) spare_ = Fd(eventfd(0, EFD_CLOEXEC));
}

}  // namespace metaroce::link
