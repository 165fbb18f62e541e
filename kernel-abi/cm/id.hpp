// One rdma_cm id, and how librdmacm sees it.
#pragma once

#include <netinet/in.h>

#include "kernel-abi/cm/channel.hpp"
#include "kernel-abi/cm/kernel.hpp"
#include "kernel-abi/cm/network.hpp"
#include "kernel-abi/cm/ports.hpp"

namespace metaroce::cm {

// The Q_Key of every QP in the UDP port space.
constexpr uint32_t udp_qkey = 0x01234567;

struct Id {
  enum class State { idle, bound, listening, address_resolved, route_resolved, connecting, accepting };

  uint32_t handle = 0;
  uint64_t uid = 0;            // The program's name for it. 0: a request that it has not accepted.
  Channel* channel = nullptr;  // Null: a request that the program has not yet seen.
  uint32_t events_reported = 0;
  Space space{};
  bool datagram = false;
  State state = State::idle;

  bool reuse_address = false;
  bool one_family = false;
  uint8_t ack_timeout = 18;  // About a second, as a kernel gives RoCE.

  Endpoint source;
  Endpoint destination;
  Ports::Claim port;
  std::optional<Attachment> local;
  wire::Address remote_gid;

  os::Fd announcement;
  uint32_t room = 0;  // For more requests, in a listener's backlog.
  // A listener's. Its requests share them until they are settled, so that a repeated one still finds us.
  std::vector<std::shared_ptr<void>> services;

  Token token = 0;
  Offer ours;
  std::optional<Offer> theirs;

  Kernel::Twin twin;
  bool is_kernels = false;  // Its commands go to the twin alone.

  // What the twin's events bear. 0 would be a request that nobody has accepted.
  uint64_t twins_uid() const { return uint64_t{handle} + 1; }
  // What a bound id holds its port on: an IPv6 wildcard takes IPv4 too.
  std::vector<wire::Address> addresses() const;
};

// A socket address, as the kernel's interface has it: either family in the room of an IPv6 one.
struct Name {
  Endpoint endpoint;
  int interface = 0;
};
// None: it has no family.
std::optional<Name> name_of(const sockaddr_in6& address);
sockaddr_in6 socket_address(const Id& id, const Endpoint& endpoint);

rdma_ucm_query_route_resp route_of(const Id& id);
ib_uverbs_qp_attr qp_attributes(const Id& id, uint32_t state);

// librdmacm's numbers. Its header cannot be included beside the kernel's.
enum class EventType : uint32_t {
  address_resolved,
  address_error,
  route_resolved,
  route_error,
  connect_request,
  connect_response,
  connect_error,
  unreachable,
  rejected,
  established,
  disconnected,
  time_wait_exit = 15,
};

// `cause` supplies the peer's parameters and private data.
Event event_for(const Id& id, EventType type, int status = 0, const Message& cause = {});

}  // namespace metaroce::cm
