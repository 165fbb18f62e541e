#include "provider/qp_state.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string>

#include "provider/ah.hpp"
#include "provider/qp.hpp"
#include "shim/names.hpp"

namespace metaroce::provider {
namespace {

using shim::name_of;

struct Attributes {
  int required = 0;
  int optional = 0;
};

struct Transition {
  ibv_qp_state from, to;
  Attributes connected, datagram;
};

constexpr int binding = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int adjustable = IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr int unsupported = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP | IBV_QP_RATE_LIMIT;

// InfiniBand's, except that addresses are appended in INIT and never change afterwards (§10.8).
constexpr auto transitions = std::to_array<Transition>({
    {IBV_QPS_RESET, IBV_QPS_INIT, {binding | IBV_QP_ACCESS_FLAGS}, {binding | IBV_QP_QKEY}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0, binding | IBV_QP_ACCESS_FLAGS | IBV_QP_AV}, {0, binding | IBV_QP_QKEY}},
    {IBV_QPS_INIT,
     IBV_QPS_RTR,
     {receiving, IBV_QP_PKEY_INDEX | adjustable},
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN | retrying, adjustable}, {IBV_QP_SQ_PSN, IBV_QP_QKEY}},
    {IBV_QPS_RTS, IBV_QPS_RTS, {0, adjustable}, {0, IBV_QP_QKEY}},
    {IBV_QPS_RTS, IBV_QPS_SQD, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    {IBV_QPS_SQD,
     IBV_QPS_SQD,
     {0, binding | retrying | adjustable | IBV_QP_MAX_DEST_RD_ATOMIC},
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_SQD, IBV_QPS_RTS, {0, adjustable}, {0, IBV_QP_QKEY}},
    {IBV_QPS_SQE, IBV_QPS_RTS, {0, IBV_QP_ACCESS_FLAGS}, {0, IBV_QP_QKEY}},
});

// In the order of their bits.
std::string names_of(int mask) {
  constexpr std::array names{"STATE",
                             "CUR_STATE",
                             "EN_SQD_ASYNC_NOTIFY",
                             "ACCESS_FLAGS",
                             "PKEY_INDEX",
                             "PORT",
                             "QKEY",
                             "AV",
                             "PATH_MTU",
                             "TIMEOUT",
                             "RETRY_CNT",
                             "RNR_RETRY",
                             "RQ_PSN",
                             "MAX_QP_RD_ATOMIC",
                             "ALT_PATH",
                             "MIN_RNR_TIMER",
                             "SQ_PSN",
                             "MAX_DEST_RD_ATOMIC",
                             "PATH_MIG_STATE",
                             "CAP",
                             "DEST_QPN"};
  std::string text;
  for (auto left = static_cast<unsigned>(mask); left != 0; left &= left - 1) {
    const unsigned bit = std::countr_zero(left);
    text += text.empty() ? "" : " | ";
    text += bit < names.size() ? std::string("IBV_QP_") + names[bit] : "bit " + std::to_string(bit);
  }
  return text;
}

void refuse_attributes(int wrong, const char* fault, ibv_qp_state from, ibv_qp_state to) {
  require(wrong == 0, "going from %s to %s %s %s", name_of(from), name_of(to), fault,
          names_of(wrong).c_str());
}

Attributes attributes_of(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return {};
  const auto found = std::ranges::find_if(
      transitions, [&](const Transition& row) { return row.from == from && row.to == to; });
  require(found != transitions.end(), "a QP cannot go from %s to %s", name_of(from), name_of(to));
  return type == IBV_QPT_UD ? found->datagram : found->connected;
}

// While a QP is brought up, a call without IBV_QP_STATE configures one tag for what is to come (§10.3).
int configurable_ahead(ibv_qp_state state) {
  constexpr int sending = IBV_QP_SQ_PSN | retrying | adjustable;
  switch (state) {
    case IBV_QPS_RESET:
      return binding | IBV_QP_ACCESS_FLAGS | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN;
    case IBV_QPS_INIT:
      return binding | receiving | sending;
    case IBV_QPS_RTR:
      return sending;
    default:
      return 0;
  }
}

void check_mask(const Qp& qp, const ibv_qp_attr& now, const ibv_qp_attr& attr, int mask) {
  const ibv_qp_type type = qp.qp.qp_base.qp_type;
  require((mask & unsupported) == 0, EOPNOTSUPP, "it does not support %s",
          names_of(mask & unsupported).c_str());
  require(!(mask & IBV_QP_CUR_STATE) || attr.cur_qp_state == now.qp_state,
          "cur_qp_state is wrong: the QP is in %s", name_of(now.qp_state));
  const int given = mask & ~(IBV_QP_STATE | IBV_QP_CUR_STATE);

  const bool knows_tags = type == IBV_QPT_DRIVER || qp.tag() != 0;
  if (const int ahead = configurable_ahead(now.qp_state); ahead && knows_tags && !(mask & IBV_QP_STATE)) {
    return refuse_attributes(given & ~ahead, "does not take", now.qp_state, now.qp_state);
  }
  const ibv_qp_state to = mask & IBV_QP_STATE ? attr.qp_state : now.qp_state;
  const Attributes taken = attributes_of(type, now.qp_state, to);
  const int appended = now.ah_attr.is_global ? IBV_QP_AV : 0;
  refuse_attributes(taken.required & ~(given | appended), "also needs", now.qp_state, to);
  refuse_attributes(given & ~(taken.required | taken.optional), "does not take", now.qp_state, to);
}

void check_values(const ibv_device_attr& device, const ibv_qp_attr& attr, int mask) {
  const auto within = [mask](int attribute, const auto& value, int low, int high) {
    if (!(mask & attribute)) return;
    const int given = static_cast<int>(value);
    if (given >= low && given <= high) return;
    check(os::refuse(EINVAL, "%s is %d, and must be from %d to %d", names_of(attribute).c_str(), given, low,
                     high));
  };
  within(IBV_QP_PORT, attr.port_num, only_port, only_port);
  within(IBV_QP_PKEY_INDEX, attr.pkey_index, 0, 0);
  within(IBV_QP_PATH_MTU, attr.path_mtu, IBV_MTU_256, METAROCE_SHIM_MTU_8192);
  within(IBV_QP_TIMEOUT, attr.timeout, 0, 31);
  within(IBV_QP_MIN_RNR_TIMER, attr.min_rnr_timer, 0, 31);
  within(IBV_QP_RETRY_CNT, attr.retry_cnt, 0, 7);
  within(IBV_QP_RNR_RETRY, attr.rnr_retry, 0, 7);
  within(IBV_QP_MAX_QP_RD_ATOMIC, attr.max_rd_atomic, 0, device.max_qp_init_rd_atom);
  within(IBV_QP_MAX_DEST_RD_ATOMIC, attr.max_dest_rd_atomic, 0, device.max_qp_rd_atom);
}

ibv_qp_attr current(const Qp& qp) {
  ibv_qp_attr attr{};
  qp.shim->query_qp(qp.nic_qp, &attr);
  return attr;
}

}  // namespace

int modify_qp(ibv_qp* verbs, ibv_qp_attr* attr, int mask) {
  const Qp& qp = qp_of(verbs);
  Context& context = *qp.context;
  const std::lock_guard lock(context.qp_mutex);
  check_mask(qp, current(qp), *attr, mask);
  check_values(context.limits.device, *attr, mask);
  metaroce_shim_path path{};
  if (mask & IBV_QP_AV) path = path_of(verbs->context, attr->ah_attr);
  check(qp.shim->modify_qp(qp.nic_qp, attr, mask, mask & IBV_QP_AV ? &path : nullptr));

  if (mask & IBV_QP_STATE) {
    // libibverbs records the new state only in the tag that took the call.
    for (auto [tag, last] = context.tags.equal_range(qp.number()); tag != last; ++tag) {
      if (tag->second != &qp) tag->second->verbs().state = current(*tag->second).qp_state;
    }
  }
  return 0;
}

int add_plane(ibv_qp* verbs, const ibv_gid* local, const ibv_gid* remote) {
  const Qp& qp = qp_of(verbs);
  const std::lock_guard lock(qp.context->qp_mutex);
  require(verbs->qp_type != IBV_QPT_UD && current(qp).qp_state == IBV_QPS_INIT,
          "planes are added to a connected QP in INIT");
  const metaroce_shim_path path = path_between(*local, *remote);
  const ibv_qp_attr attr{.ah_attr = {.grh = {.dgid = *remote}, .is_global = 1, .port_num = only_port}};
  check(qp.shim->modify_qp(qp.nic_qp, &attr, IBV_QP_AV, &path));
  return 0;
}

}  // namespace metaroce::provider
