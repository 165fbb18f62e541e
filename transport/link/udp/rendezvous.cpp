#include "transport/link/udp/rendezvous.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#include "transport/os/borrow.hpp"
#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::link {
namespace {

// Of everything that members share: the memory, the locks, the filter and handed-on packets.
constexpr uint8_t group_version = 2;

// Patience is counted in turns, not read from a clock, so that time spent stopped does not use it up.
constexpr int turn_ms = 10;
constexpr int turns_for_answer = 500;
constexpr int turns_between_connections = 50;
constexpr int turns_before_borrowing = 20;
constexpr int turns_for_port = 150;  // The sockets of a dying group may outlast its rendezvous.

os::Error port_taken(uint16_t port, const std::string& holder, const std::string& cure,
                     int code = EADDRINUSE) {
  return {code, "UDP port " + std::to_string(port) + " is held by " + holder + "; " + cure +
                    ", or set METAROCE_UDP_PORT to another port on every host"};
}

std::string how_to_find(uint16_t port) { return "`ss -ulpn sport = " + std::to_string(port) + "`"; }

void wait_one_turn(const std::vector<os::Fd>& connections) {
  std::vector<pollfd> polled;
  polled.reserve(connections.size());
  for (const os::Fd& connection : connections) polled.push_back({connection.get(), POLLIN});
  // A signal, such as a profiler's, must not shorten the turn; the kernel leaves the rest in `left`.
  timespec left{.tv_nsec = turn_ms * 1'000'000};
  while (syscall(SYS_ppoll, polled.data(), polled.size(), &left, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// `count` descriptors; or none, with errno.
std::vector<os::Fd> take_parcel(int socket, size_t count, uint16_t port, int flags = 0) {
  auto parcel = os::receive_parcel(socket, flags);
  if (!parcel && errno == EMFILE) throw os::system_error("share UDP port " + std::to_string(port));
  if (!parcel) return {};
  if (parcel->label != group_version || parcel->descriptors.size() != count) {
    throw port_taken(port, "programs that use another version of MetaRoCE", "end them");
  }
  return std::move(parcel->descriptors);
}

}  // namespace

Rendezvous::Rendezvous(uint16_t port, size_t memory_size, const std::string& served_name)
    : port_(port),
      size_(header_size + memory_size),
      is_served_(!served_name.empty()),
      name_(is_served_ ? served_name : "metaroce/port/" + std::to_string(port)),
      user_(geteuid()),
      spare_(eventfd(0, EFD_CLOEXEC)) {
  static_assert(sizeof(SocketStore::Index) <= header_size);
  const auto enter_with = [this](os::Fd bundle) { return enter(unpack(std::move(bundle))); };
  // A member may take our connection and then stop, so we connect again, and listen for every answer.
  std::vector<os::Fd> connections;
  for (int turn = 0; turn < turns_for_answer; ++turn) {
    if (connections.empty() || turn % turns_between_connections == 0) {
      if (os::Fd connection = os::connect_to(name_, SOCK_SEQPACKET)) {
        check_owner(connection.get());
        connections.push_back(std::move(connection));
      } else if (enter(found())) {
        return;
      }
    }
    wait_one_turn(connections);
    for (os::Fd& connection : connections) {
      if (auto bundle = take_parcel(connection.get(), 1, port_); !bundle.empty()) {
        if (enter_with(std::move(bundle[0]))) return;
      } else if (errno != EAGAIN) {
        connection = {};
      }
    }
    std::erase_if(connections, [](const os::Fd& connection) { return !connection; });
    if (turn % turns_between_connections == turns_before_borrowing &&
        os::borrow_socket(bundles(), enter_with))
      return;
  }
  throw port_taken(port, "MetaRoCE programs that do not answer, as when all are stopped",
                   "resume or end them (" + how_to_find(port) + " names them)", ETIMEDOUT);
}

// The name comes last, so that whoever finds it taken can borrow a whole group.
Rendezvous::Handles Rendezvous::found() const {
  Handles handles;
  handles.memory = os::Fd(memfd_create("metaroce-port", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!handles.memory || ftruncate(handles.memory.get(), size_) != 0)
    throw os::system_error("make shared memory");
  fcntl(handles.memory.get(), F_ADD_SEALS, F_SEAL_SHRINK);
  handles.mapping = os::SharedMemory(handles.memory.get(), size_);
  handles.store = SocketStore::create(handles.mapping.as<SocketStore::Index>());
  if (!is_served_) handles.store.add_first();
  handles.listener = os::Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

  auto [sender, bundle] = os::open_pair();
  if (!handles.listener || !bundle ||
      !os::send_parcel(
          sender.get(), group_version,
          {handles.listener.get(), handles.memory.get(), handles.store.in.get(), handles.store.out.get()})) {
    throw os::system_error("share UDP port " + std::to_string(port_));
  }
  handles.bundle = std::move(bundle);
  handles.offer = os::offer_socket(bundles(), handles.bundle.get());
  if (os::give_name(handles.listener.get(), name_)) return handles;
  if (errno != EADDRINUSE) throw os::system_error("open the Unix socket @" + name_);
  return {};
}

Rendezvous::Handles Rendezvous::unpack(os::Fd bundle) const {
  os::Fd offer = os::offer_socket(bundles(), bundle.get());
  auto held = take_parcel(bundle.get(), 4, port_, MSG_PEEK);
  // A founder that lost the race, or has not yet run it, has no rendezvous.
  if (held.empty() || !os::has_name(held[0].get())) return {};
  os::SharedMemory mapping(held[1].get(), size_);
  SocketStore store{std::move(held[2]), std::move(held[3]), &mapping.as<SocketStore::Index>()};
  return {std::move(offer),   std::move(bundle),  std::move(held[0]),
          std::move(held[1]), std::move(mapping), std::move(store)};
}

// Takes the founder's last steps, in case it has not. False: there are no handles, or the port is not free
// yet.
bool Rendezvous::enter(Handles handles) {
  if (!handles.bundle) return false;
  if (listen(handles.listener.get(), SOMAXCONN) != 0)
    throw os::system_error("open the Unix socket @" + name_);
  try {
    if (!is_served_) handles.store.fetch(0, port_);
  } catch (const os::Error& error) {
    if (error.code != EADDRINUSE) throw;
    if (++refusals_ < turns_for_port) return false;
    throw port_taken(port_, "another program", "end it (" + how_to_find(port_) + " names it)");
  }
  handles_ = std::move(handles);
  return true;
}

void Rendezvous::check_owner(int connection) const {
  const auto owner = os::peer_user(connection);
  if (!owner) throw os::system_error("learn who holds UDP port " + std::to_string(port_));
  if (*owner == user_) return;
  throw port_taken(port_, "the MetaRoCE programs of another user (uid " + std::to_string(*owner) + ")",
                   "wait for them to end and have root start `metaroce serve`, which lets users share it");
}

void Rendezvous::admit() {
  // Anyone may connect, so a call does a bounded amount of work.
  for (int answered = 0; answered < 16; ++answered) {
    os::Fd newcomer = os::accept_from(descriptor());
    if (!newcomer && errno == EMFILE) {
      spare_ = {};
      newcomer = os::accept_from(descriptor());
    }
    if (!newcomer) break;
    if (os::peer_user(newcomer.get()) != user_) continue;
    os::send_parcel(newcomer.get(), group_version, {handles_.bundle.get()});
  }
  if (!spare_) spare_ = os::Fd(eventfd(0, EFD_CLOEXEC));
}

}  // namespace metaroce::link
