#include "transport/link/dpdk/next_hop.hpp"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <cstdlib>
#include <memory>

#include "transport/os/system.hpp"

namespace metaroce::link::dpdk {

std::optional<wire::Address> next_hop(const wire::Address& destination, int interface) {
  const os::NoCancel no_cancel;
  const std::unique_ptr<nl_sock, decltype(&nl_socket_free)> netlink(nl_socket_alloc(), nl_socket_free);
  const std::unique_ptr<nl_msg, decltype(&nlmsg_free)> question(nlmsg_alloc_simple(RTM_GETROUTE, 0),
                                                                nlmsg_free);
  if (!netlink || !question) return std::nullopt;

  const bool is_v4 = destination.is_v4();
  const int size = is_v4 ? 4 : 16;
  rtmsg route{static_cast<uint8_t>(is_v4 ? AF_INET : AF_INET6), static_cast<uint8_t>(8 * size)};
  nlmsg_append(question.get(), &route, sizeof route, NLMSG_ALIGNTO);
  nla_put(question.get(), RTA_DST, size, &destination.bytes[16 - size]);
  nla_put_u32(question.get(), RTA_OIF, interface);

  sockaddr_nl kernel{};
  unsigned char* bytes = nullptr;
  if (nl_connect(netlink.get(), NETLINK_ROUTE) < 0 || nl_send_auto(netlink.get(), question.get()) < 0 ||
      nl_recv(netlink.get(), &kernel, &bytes, nullptr) <= 0) {
    return std::nullopt;
  }
  const std::unique_ptr<nlmsghdr, void (*)(void*)> answer(reinterpret_cast<nlmsghdr*>(bytes), std::free);
  // A router of the other family would have to be asked from an address of its own.
  if (answer->nlmsg_type != RTM_NEWROUTE || nlmsg_find_attr(answer.get(), sizeof route, RTA_VIA) != nullptr) {
    return std::nullopt;
  }
  const nlattr* const router = nlmsg_find_attr(answer.get(), sizeof route, RTA_GATEWAY);
  if (router == nullptr) return destination;
  return is_v4 ? wire::Address::from_v4(nla_data(router)) : wire::Address::from_bytes(nla_data(router));
}

}  // namespace metaroce::link::dpdk
