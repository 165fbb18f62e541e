#include "provider/metarocedv.h"

#include <algorithm>
#include <cstring>

#include "provider/device.hpp"
#include "provider/qp.hpp"
#include "provider/qp_state.hpp"

using namespace metaroce::provider;

static_assert(METAROCEDV_COMPLETION_FENCE == METAROCE_SHIM_COMPLETION_FENCE);
static_assert(int{METAROCEDV_MTU_8192} == METAROCE_SHIM_MTU_8192);

namespace {

bool foreign(const ibv_qp* qp) { return !is_ours(qp->context->device); }

int check_service(const ibv_qp* qp, uint32_t service) {
  if (foreign(qp) || !context_of(qp->context).shim.bind_service) return EOPNOTSUPP;
  return qp->qp_type == IBV_QPT_UD && service >> 31 ? 0 : EINVAL;
}

}  // namespace

bool metarocedv_is_supported(ibv_device* device) { return is_ours(device); }

int metarocedv_query_device(ibv_context* context, metarocedv_device_attr* attr, size_t size) {
  if (!is_ours(context->device)) return EOPNOTSUPP;
  const metaroce_shim_limits& limits = context_of(context).limits;
  const metarocedv_device_attr known{limits.max_tags, limits.max_planes, limits.max_inline_data};
  std::memset(attr, 0, size);
  std::memcpy(attr, &known, std::min(size, sizeof known));
  return 0;
}

int metarocedv_drain(ibv_context* context, const ibv_gid* local, bool drained) {
  if (!is_ours(context->device)) return EOPNOTSUPP;
  return if_offered(context_of(context).shim.drain, context_of(context).nic, local, drained);
}

int metarocedv_set_qp_option(ibv_qp* qp, const char* key, const char* value, char* message,
                             size_t message_size) {
  char unwanted = 0;
  if (!message || message_size == 0) {
    message = &unwanted;
    message_size = 1;
  }
  message[0] = '\0';
  if (foreign(qp)) return EOPNOTSUPP;
  if (!key || !value || qp->qp_type == IBV_QPT_UD) return EINVAL;
  return if_offered(qp_of(qp).shim->set_qp_option, qp_of(qp).nic_qp, key, value, message, message_size);
}

int metarocedv_set_completion_order(ibv_qp* qp, unsigned unordered) {
  if (foreign(qp)) return EOPNOTSUPP;
  const bool sends = unordered & METAROCEDV_UNORDERED_SENDS;
  const bool receives = unordered & METAROCEDV_UNORDERED_RECEIVES;
  if (unordered & ~(METAROCEDV_UNORDERED_SENDS | METAROCEDV_UNORDERED_RECEIVES)) return EINVAL;
  if (qp->qp_type == IBV_QPT_UD) return EINVAL;
  return if_offered(qp_of(qp).shim->set_unordered, qp_of(qp).nic_qp, sends, receives);
}

int metarocedv_add_plane(ibv_qp* qp, const ibv_gid* local, const ibv_gid* remote) {
  return foreign(qp) ? EOPNOTSUPP : entry<add_plane, "metarocedv_add_plane">(qp, local, remote);
}

int metarocedv_post_recv(ibv_qp* qp, ibv_recv_wr* wr, unsigned flags, ibv_recv_wr** bad_wr) {
  if (foreign(qp) || (flags & ~METAROCEDV_COMPLETION_FENCE)) {
    *bad_wr = wr;
    return foreign(qp) ? EOPNOTSUPP : EINVAL;
  }
  return reported("metarocedv_post_recv", qp_of(qp).shim->post_recv(qp_of(qp).nic_qp, wr, flags, bad_wr));
}

int metarocedv_bind_service(ibv_qp* qp, uint32_t service) {
  if (const int error = check_service(qp, service)) return error;
  return qp_of(qp).shim->bind_service(qp_of(qp).nic_qp, service);
}

int metarocedv_unbind_service(ibv_qp* qp, uint32_t service) {
  if (const int error = check_service(qp, service)) return error;
  qp_of(qp).shim->unbind_service(qp_of(qp).nic_qp, service);
  return 0;
}
