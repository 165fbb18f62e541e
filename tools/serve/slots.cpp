#include "tools/serve/slots.hpp"

#include <netinet/udp.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/filter.hpp"
#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::server {
namespace {

using link::Broker;

// How long a user's first process may take to found the group that it was told of.
constexpr std::chrono::seconds time_to_found(10);

uint64_t random_number() {
  uint64_t number = 0;
  if (getrandom(&number, sizeof number, 0) != sizeof number) throw os::system_error("draw a random number");
  return number;
}

std::optional<uid_t> holder_of(const std::string& name) {
  return os::peer_user(os::connect_to(name, SOCK_SEQPACKET).get());
}

// Its own port is only for the loopback, or it would be a way round the firewall.
bool admit_only(int socket, uint16_t port) {
  auto code = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(udphdr, dest)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, port, 2, 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_IFINDEX)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, link::loopback_index, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
      BPF_STMT(BPF_RET | BPF_K, 0),
  });
  return os::set_filter(socket, SOL_SOCKET, SO_ATTACH_FILTER, code);
}

// It is in no group and has a port of its own, so nothing that its holder does to it bears on another slot.
os::Fd open_slot_socket(uint16_t port, uid_t user) {
  os::Fd socket = link::open_udp_socket();
  if (!socket) throw os::system_error("open a UDP socket");
  link::prepare_to_receive(socket.get());
  os::set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 0);
  if (fchown(socket.get(), user, -1) != 0 || !admit_only(socket.get(), port) ||
      !link::bind_port(socket.get(), 0)) {
    throw os::system_error("prepare a UDP socket");
  }
  return socket;
}

}  // namespace

Slots::Slots(Tables& tables, uint16_t port, unsigned share) : tables_(tables), port_(port), share_(share) {
  for (const uint32_t key : tables.owners.keys()) owners_[key] = tables.owners.find(key).value();
  const std::string prefix = Broker::name(port) + "/";
  for (const std::string& name : os::names_from(prefix)) {
    const uint64_t group = std::strtoull(&name[prefix.size()], nullptr, 10);
    if (name != Broker::group_name(port, group)) continue;
    if (const auto user = holder_of(name)) groups_[*user].name = group;
  }
}

Slots::Reply Slots::answer(const Broker::Request& request, uid_t user, os::Fd& socket) {
  const uint32_t service = request.service | wire::service_bit;
  if (request.version != Broker::version) return {.error = EPROTO};
  switch (request.kind) {
    case Broker::Request::Kind::join:
      return {.group = group_of(user)};
    case Broker::Request::Kind::claim:
      return claim(user, request.slot, std::min(request.limit, link::max_slots), socket);
    case Broker::Request::Kind::bind:
      return {.error = bind(user, service, request.slot)};
    case Broker::Request::Kind::unbind:
      erase_services([&](uint32_t name, const Owner& owner) {
        return name == service && owner.user == user && owner.slot == request.slot;
      });
      return {};
  }
  return {.error = EPROTO};
}

std::optional<Owner> Slots::owner_of(uint32_t qp) const {
  const auto found = owners_.find(wire::is_service(qp) ? qp : wire::slot_of(qp));
  if (found == owners_.end() || !is_taken(found->second.slot)) return std::nullopt;
  return found->second;
}

std::vector<Owner> Slots::owners() const {
  std::vector<Owner> all;
  for (const auto& [key, owner] : owners_) {
    if (!wire::is_service(key) && is_taken(key)) all.push_back(owner);
  }
  return all;
}

void Slots::set(uint32_t key, const Owner& owner) {
  tables_.owners.set(key, owner);
  owners_[key] = owner;
}

void Slots::erase_services(const auto& is_void) {
  for (auto each = owners_.lower_bound(wire::service_bit); each != owners_.end();) {
    if (is_void(each->first, each->second)) {
      tables_.owners.erase(each->first);
      each = owners_.erase(each);
    } else {
      ++each;
    }
  }
}

// Anyone can take an abstract name that is free, so a name that has been seen is not used for a new group.
uint64_t Slots::group_of(uid_t user) {
  const auto now = std::chrono::steady_clock::now();
  Group& group = groups_[user];
  const auto holder = holder_of(Broker::group_name(port_, group.name));
  const bool is_good = holder ? holder == user : now < group.named_at + time_to_found;
  if (group.name == 0 || !is_good) group = {random_number(), now};
  return group.name;
}

// A slot's QP numbers must rest when it changes users, so each user keeps to the same slots where it can.
std::optional<uint32_t> Slots::free_slot(uid_t user, uint32_t first, uint32_t end) const {
  std::optional<uint32_t> unused, foreign;
  for (uint32_t slot = first; slot < end; ++slot) {
    const auto last = owners_.find(slot);
    if (last == owners_.end()) {
      unused = unused.value_or(slot);
    } else if (!is_taken(slot)) {
      if (last->second.user == user) return slot;
      foreign = slot;
    }
  }
  return unused ? unused : foreign;
}

Slots::Reply Slots::claim(uid_t user, uint32_t first, uint32_t limit, os::Fd& socket) {
  const bool is_exact = limit == first + 1;
  const uint64_t room = is_exact ? link::max_slots : limit;
  const std::vector<Owner> taken = owners();
  const uint64_t held = std::ranges::count(taken, user, &Owner::user);
  if (held * link::max_slots >= share_ * room) return {.error = EDQUOT, .share = share_};
  const auto slot = free_slot(user, first, is_exact ? limit : link::max_slots);
  if (!slot || taken.size() >= room) return {.error = EBUSY};

  const bool had_other_user = owners_.contains(*slot) && owners_[*slot].user != user;
  os::Fd opened = open_slot_socket(port_, user);
  const link::Mailbox mailbox{link::bound_port(opened.get()), random_number() >> 16};
  // The socket comes last: until it is there, the entries that name the slot are void.
  erase_services([&](uint32_t /*name*/, const Owner& owner) { return owner.slot == *slot; });
  set(*slot, {*slot, user, mailbox});
  tables_.sockets.set(*slot, opened.get());
  socket = std::move(opened);
  return {.slot = *slot, .had_other_user = had_other_user, .mailbox = mailbox};
}

// A user's processes have settled among themselves which of them gets it.
int Slots::bind(uid_t user, uint32_t service, uint32_t slot) {
  const auto owner = slot < link::max_slots ? owner_of(slot << 16) : std::nullopt;
  if (!owner || owner->user != user) return EPERM;
  if (const auto holder = owner_of(service); holder && holder->user != user) return EADDRINUSE;
  std::array<bool, link::max_slots> is_live{};
  for (const Owner& each : owners()) is_live.at(each.slot) = true;
  erase_services([&](uint32_t /*name*/, const Owner& each) { return !is_live.at(each.slot); });
  const size_t held = std::count_if(owners_.lower_bound(wire::service_bit), owners_.end(),
                                    [&](const auto& each) { return each.second.user == user; });
  if (held >= share_ * services_for_slot) return EDQUOT;
  set(service, *owner);
  return 0;
}

}  // namespace metaroce::server
