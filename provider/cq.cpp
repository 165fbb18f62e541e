#include "provider/cq.hpp"

#include <chrono>

namespace metaroce::provider {
namespace {

constexpr uint64_t timestamp_fields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

void check_depth(const Context& context, int64_t depth) {
  require(depth >= 1 && depth <= context.limits.device.max_cqe, "cqe is %ld, and must be from 1 to %d", depth,
          context.limits.device.max_cqe);
}

Cq* make_cq(ibv_context* verbs, int64_t depth, ibv_comp_channel* channel, int64_t vector, bool timestamps) {
  Context& context = own_context_of(verbs);
  check_depth(context, depth);
  require(vector >= 0 && vector < verbs->num_comp_vectors, "comp_vector must be 0");
  require(!channel || channel->context == verbs, "the channel is of another context");
  auto cq = std::make_unique<Cq>();
  cq->cqe = static_cast<int>(depth);
  cq->shim = &context.shim;
  cq->quota = Use(context.cqs, context.limits.device.max_cq);
  if (channel) cq->events = context.events_of(*channel);
  if (channel) cq->completion_events.emplace(*cq->events, ibv_cq_ex_to_cq(cq.get()));
  cq->async_events.emplace(context.async_events, ibv_cq_ex_to_cq(cq.get()));
  check(context.shim.create_cq(context.nic, cq->cqe, timestamps, ibv_cq_ex_to_cq(cq.get()), &cq->nic_cq));
  return cq.release();
}

ibv_cq* create_cq(ibv_context* context, int depth, ibv_comp_channel* channel, int vector) {
  return ibv_cq_ex_to_cq(make_cq(context, depth, channel, vector, false));
}

int next_poll(ibv_cq_ex* verbs) {
  Cq& cq = cq_of(verbs);
  const int taken = cq.shim->poll_cq(cq.nic_cq, 1, &cq.current, &cq.current_time);
  if (taken <= 0) return taken == 0 ? ENOENT : -taken;
  cq.status = cq.current.status;
  cq.wr_id = cq.current.wr_id;
  return 0;
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr) {
  if (attr && attr->comp_mask) return EINVAL;
  cq_of(cq).polling.lock();
  const int error = next_poll(cq);
  if (error) cq_of(cq).polling.unlock();  // ibv_end_poll follows only a success.
  return error;
}

template <auto Field, typename Result>
Result read_field(ibv_cq_ex* cq) {
  return cq_of(cq).current.*Field;
}

uint64_t read_wallclock(ibv_cq_ex* cq) {
  const Context& context = context_of(cq->context);
  const uint64_t ticks = context.shim.read_clock(context.nic) - cq_of(cq).current_time;
  const auto age = static_cast<uint64_t>(static_cast<double>(ticks) * 1e6 / context.limits.clock_khz);
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count() - age;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  require((attr->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) == 0, EOPNOTSUPP, "comp_mask %#x is not supported",
          attr->comp_mask);
  require(!attr->comp_mask || (attr->flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0, EOPNOTSUPP,
          "flags %#x are not supported", attr->flags);
  require((attr->wc_flags & ~(IBV_WC_STANDARD_FLAGS | timestamp_fields)) == 0, EOPNOTSUPP,
          "wc_flags %#lx are not supported", attr->wc_flags);
  const bool timestamps = attr->wc_flags & timestamp_fields;
  require(!timestamps || context_of(context).limits.clock_khz != 0, EOPNOTSUPP, "the device has no clock");
  Cq* cq = make_cq(context, attr->cqe, attr->channel, attr->comp_vector, timestamps);
  cq->start_poll = start_poll;
  cq->next_poll = next_poll;
  cq->end_poll = [](ibv_cq_ex* polled) { cq_of(polled).polling.unlock(); };
  cq->read_opcode = read_field<&ibv_wc::opcode>;
  cq->read_vendor_err = read_field<&ibv_wc::vendor_err>;
  cq->read_byte_len = read_field<&ibv_wc::byte_len>;
  cq->read_imm_data = [](ibv_cq_ex* polled) { return cq_of(polled).current.imm_data; };
  cq->read_qp_num = read_field<&ibv_wc::qp_num>;
  cq->read_src_qp = read_field<&ibv_wc::src_qp>;
  cq->read_wc_flags = read_field<&ibv_wc::wc_flags>;
  cq->read_slid = read_field<&ibv_wc::slid>;
  cq->read_sl = read_field<&ibv_wc::sl>;
  cq->read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  cq->read_completion_ts = [](ibv_cq_ex* polled) { return cq_of(polled).current_time; };
  if (context_of(context).limits.clock_khz != 0) cq->read_completion_wallclock_ns = read_wallclock;
  return cq;
}

int poll_cq(ibv_cq* verbs, int count, ibv_wc* completions) {
  const Cq& cq = cq_of(verbs);
  return cq.shim->poll_cq(cq.nic_cq, count, completions, nullptr);
}

int req_notify_cq(ibv_cq* verbs, int solicited_only) {
  const Cq& cq = cq_of(verbs);
  if (cq.events) cq.shim->arm_cq(cq.nic_cq, solicited_only);
  return 0;
}

int resize_cq(ibv_cq* verbs, int depth) {
  Cq& cq = cq_of(verbs);
  check_depth(context_of(cq.context), depth);
  check(if_offered(cq.shim->resize_cq, cq.nic_cq, depth));
  cq.cqe = depth;
  return 0;
}

int destroy_cq(ibv_cq* verbs) {
  Cq& cq = cq_of(verbs);
  require(cq.users == 0, EBUSY, "%d queues still use it", cq.users.load());
  cq.shim->destroy_cq(cq.nic_cq);
  const uint32_t completion_events = cq.completion_events ? cq.completion_events->withdraw() : 0;
  await_acks(cq, cq.async_events_completed, cq.async_events->withdraw());
  await_acks(cq, cq.comp_events_completed, completion_events);
  delete &cq;
  return 0;
}

}  // namespace

void raise_completion_event(void* cookie) { cq_of(static_cast<ibv_cq*>(cookie)).events->push(cookie); }

void add_cq_verbs(verbs_context_ops& ops) {
  ops.create_cq = entry<create_cq, "ibv_create_cq">;
  ops.create_cq_ex = entry<create_cq_ex, "ibv_create_cq_ex">;
  ops.poll_cq = poll_cq;
  ops.req_notify_cq = req_notify_cq;
  ops.cq_event = [](ibv_cq* cq) { cq_of(cq).events->consumed(); };
  ops.resize_cq = entry<resize_cq, "ibv_resize_cq">;
  ops.destroy_cq = entry<destroy_cq, "ibv_destroy_cq">;
}

}  // namespace metaroce::provider
