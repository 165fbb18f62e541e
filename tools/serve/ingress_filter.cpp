#include "tools/serve/ingress_filter.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "transport/netdev/netlink.hpp"

namespace metaroce::server {
namespace {

using Message = std::unique_ptr<nl_msg, decltype(&nlmsg_free)>;

// libnl has no type for tc's bpf filter, so these are made by hand.
Message message_of(int type, int flags, tcmsg header, const char* kind) {
  Message message(nlmsg_alloc_simple(type, flags), nlmsg_free);
  if (!message) throw std::bad_alloc();
  nlmsg_append(message.get(), &header, sizeof header, NLMSG_ALIGNTO);
  nla_put_string(message.get(), TCA_KIND, kind);
  return message;
}

Message message_of(int type, int flags, const IngressFilter& filter) {
  return message_of(type, flags,
                    {.tcm_ifindex = filter.interface,
                     .tcm_handle = 1,
                     .tcm_parent = TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS),
                     .tcm_info = TC_H_MAKE(uint32_t{filter.port} << 16, htons(ETH_P_ALL))},
                    "bpf");
}

int carry_out(Message message) { return nl_send_sync(netdev::connect_netlink().get(), message.release()); }

int note_program(nl_msg* message, void* found) {
  nlattr* const options = nlmsg_find_attr(nlmsg_hdr(message), sizeof(tcmsg), TCA_OPTIONS);
  if (options == nullptr) return NL_OK;
  if (nlattr* const id = nla_find(static_cast<nlattr*>(nla_data(options)), nla_len(options), TCA_BPF_ID))
    *static_cast<std::optional<uint32_t>*>(found) = nla_get_u32(id);
  return NL_OK;
}

}  // namespace

std::optional<uint32_t> IngressFilter::program() const {
  std::optional<uint32_t> found;
  const netdev::Netlink netlink = netdev::connect_netlink();
  nl_socket_modify_cb(netlink.get(), NL_CB_VALID, NL_CB_CUSTOM, note_program, &found);
  netdev::check(nl_send_auto(netlink.get(), message_of(RTM_GETTFILTER, NLM_F_DUMP, *this).get()));
  netdev::check(nl_recvmsgs_default(netlink.get()));
  return found;
}

void IngressFilter::attach(int program) const {
  int result = carry_out(message_of(
      RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL,
      {.tcm_ifindex = interface, .tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0), .tcm_parent = TC_H_CLSACT},
      "clsact"));
  if (result >= 0 || result == -NLE_EXIST) {
    Message message = message_of(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE, *this);
    nlattr* const options = nla_nest_start(message.get(), TCA_OPTIONS);
    nla_put_u32(message.get(), TCA_BPF_FD, program);
    nla_put_string(message.get(), TCA_BPF_NAME, "metaroce");
    nla_put_u32(message.get(), TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
    nla_nest_end(message.get(), options);
    result = carry_out(std::move(message));
  }
  if (result < 0) {
    throw os::Error(EIO, std::string("cannot attach tc's filter: ") + nl_geterror(result) +
                             "; the kernel needs sch_ingress and cls_bpf");
  }
}

// The qdisc stays, since others may have filters there.
void IngressFilter::detach() const { carry_out(message_of(RTM_DELTFILTER, 0, *this)); }

}  // namespace metaroce::server
