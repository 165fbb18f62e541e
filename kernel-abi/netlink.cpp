#include "kernel-abi/netlink.hpp"

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <rdma/rdma_netlink.h>

#include <bit>
#include <climits>
#include <memory>
#include <vector>

#include "kernel-abi/discovery.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::kernel_abi {
namespace {

constexpr uint16_t type_of(rdma_nldev_command command) { return RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command); }

class Answer {
 public:
  Answer(const nlmsghdr& request, int type) {
    if (!message_ || !nlmsg_put(message_.get(), 0, request.nlmsg_seq, type, 0, 0)) fail(ENOMEM);
  }

  template <class Value>
  void put(int attribute, Value value) {
    nla_put(message_.get(), attribute, sizeof value, &value);
  }
  void put_text(int attribute, const std::string& text) {
    nla_put_string(message_.get(), attribute, text.c_str());
  }
  void append(auto body) { nlmsg_append(message_.get(), &body, sizeof body, NLMSG_ALIGNTO); }
  nlmsghdr& header() const { return *nlmsg_hdr(message_.get()); }

 private:
  std::unique_ptr<nl_msg, void (*)(nl_msg*)> message_{nlmsg_alloc(), nlmsg_free};
};

class Exchange {
 public:
  Exchange(int socket, nlmsghdr& request) : request_(request) {
    socklen_t size = sizeof asker_;
    if (!own_ || getsockname(socket, reinterpret_cast<sockaddr*>(&asker_), &size) != 0) fail();
    asker_.nl_groups = 0;
    // The asker reads nothing until all is sent.
    os::set_option(socket, SOL_SOCKET, SO_RCVBUF, INT_MAX / 2);
  }

  void serve() {
    nlattr* const named = nlmsg_find_attr(&request_, 0, RDMA_NLDEV_ATTR_DEV_INDEX);
    const bool names_one = named != nullptr && nla_len(named) == sizeof(uint32_t);
    // Such as rdma_cm's. librdmacm would insist on the kernel's device number.
    if (!names_one && request_.nlmsg_type == type_of(RDMA_NLDEV_CMD_GET_CHARDEV)) return end(EOPNOTSUPP);
    for (const Device& device : current_devices()) {
      if (names_one && nla_get_u32(named) == device.number())
        return end(describe(device) || is_dump() ? 0 : EOPNOTSUPP);
      if (!names_one && is_dump()) describe(device);
    }
    if (!relay()) end(is_dump() ? 0 : EOPNOTSUPP);
  }

 private:
  bool is_dump() const { return (request_.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP; }

  void send(nlmsghdr& message) const {
    message.nlmsg_pid = asker_.nl_pid;
    const auto* const to = reinterpret_cast<const sockaddr*>(&asker_);
    if (sendto(own_.get(), &message, message.nlmsg_len, MSG_DONTWAIT, to, sizeof asker_) < 0) fail(ENOBUFS);
  }

  void end(int error) const {
    if (error == 0 && !is_dump() && (request_.nlmsg_flags & NLM_F_ACK) == 0) return;
    Answer answer(request_, error == 0 && is_dump() ? NLMSG_DONE : NLMSG_ERROR);
    answer.append(nlmsgerr{-error, request_});
    send(answer.header());
  }

  // False if we have no answer to such a request.
  bool describe(const Device& device) const {
    Answer answer(request_, request_.nlmsg_type);
    answer.header().nlmsg_flags = is_dump() ? NLM_F_MULTI : 0;
    answer.put(RDMA_NLDEV_ATTR_DEV_INDEX, device.number());
    answer.put_text(RDMA_NLDEV_ATTR_DEV_NAME, device.name());
    answer.put<uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX, 1);
    if (request_.nlmsg_type == type_of(RDMA_NLDEV_CMD_GET)) {
      const uint64_t guid = be64toh(std::bit_cast<uint64_t>(device.guid));
      answer.put(RDMA_NLDEV_ATTR_NODE_GUID, guid);
      answer.put(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, guid);
      answer.put<uint8_t>(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
      answer.put_text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, "roce");
    } else if (request_.nlmsg_type == type_of(RDMA_NLDEV_CMD_PORT_GET)) {
      const netdev::Interface& interface = device.interface;
      constexpr uint8_t polling = 2, disabled = 3, link_up = 5;
      answer.put<uint8_t>(RDMA_NLDEV_ATTR_PORT_STATE, interface.carrier ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
      answer.put(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, interface.carrier ? link_up
                                                  : interface.up    ? polling
                                                                    : disabled);
      answer.put(RDMA_NLDEV_ATTR_NDEV_INDEX, interface.index);
      answer.put_text(RDMA_NLDEV_ATTR_NDEV_NAME, interface.name);
    } else {
      return false;
    }
    send(answer.header());
    return true;
  }

  // False if the kernel has no RDMA netlink. It makes its answers within our calls, so none is awaited.
  bool relay() const {
    const os::Fd kernel = os::open_socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
    if (!kernel || ::send(kernel.get(), &request_, request_.nlmsg_len, 0) < 0) return false;
    std::vector<nlmsghdr> room(4096);
    for (int left = 0;
         (left = recv(kernel.get(), room.data(), room.size() * sizeof room[0], MSG_DONTWAIT)) > 0;) {
      for (nlmsghdr* each = room.data(); nlmsg_ok(each, left); each = nlmsg_next(each, &left)) send(*each);
    }
    return true;
  }

  nlmsghdr& request_;
  const os::Fd own_ = os::open_socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK);
  sockaddr_nl asker_{};
};

}  // namespace

void netlink_request(int socket, Bytes request) {
  std::vector<nlmsghdr> aligned(request.size() / sizeof(nlmsghdr) + 1);
  std::ranges::copy(request, reinterpret_cast<std::byte*>(aligned.data()));
  int left = static_cast<int>(request.size());
  for (nlmsghdr* each = aligned.data(); nlmsg_ok(each, left); each = nlmsg_next(each, &left))
    Exchange(socket, *each).serve();
}

}  // namespace metaroce::kernel_abi
