#include "transport/nic/tag_qp.hpp"

#include "transport/nic/controllers.hpp"
#include "transport/nic/translate.hpp"
#include "transport/nic/worker.hpp"

namespace metaroce::nic {
namespace {

using Source = protocol::ReceiveQueue::Source;

// §10.3. An RC program may leave anything above the 24 bits that hardware reads.
template <class Half>
void start_at(Half& half, uint32_t psn, bool is_rc) {
  half.start_at({static_cast<uint16_t>(psn)},
                {static_cast<uint16_t>((is_rc ? psn & number_mask : psn) >> 16)});
}

}  // namespace

std::unique_ptr<TagQp> TagQp::create(const metaroce_shim_qp_init& init, Worker& worker) {
  if (init.source_qpn == 0) {
    return std::make_unique<TagQp>(
        init, std::make_shared<ConnectedQp>(init, worker, worker.shard().free_number()), 0);
  }
  auto* const shared = dynamic_cast<ConnectedQp*>(worker.shard().find(init.source_qpn & number_mask));
  const uint8_t tag = init.source_qpn >> number_bits;
  if (shared == nullptr || &shared->pd_ != init.pd || shared->tags_.front()->init_.type != init.type ||
      shared->tags_.front()->state() != IBV_QPS_RESET || shared->connection_.is_connected()) {
    throw os::Error(os::refuse(EINVAL, "source_qpn names no QP of this PD and type in RESET"));
  }
  if (shared->connection_.tags().find(tag) != nullptr)
    throw os::Error(os::refuse(EEXIST, "the QP has tag %u", tag));
  return std::make_unique<TagQp>(init, shared->shared_from_this(), tag);
}

TagQp::TagQp(const metaroce_shim_qp_init& init, std::shared_ptr<ConnectedQp> shared, uint8_t tag)
    : Qp(init, shared->worker_, uint32_t{tag} << number_bits | shared->number_), shared_(std::move(shared)) {
  const Source shared_source = init.type == IBV_QPT_RC ? Source::shared_by_csn : Source::shared_by_arrival;
  shared_->tags_.reserve(shared_->tags_.size() + 1);
  tag_ = &shared_->connection_.add_tag(tag, *this, init.srq != nullptr ? shared_source : Source::own);
  shared_->tags_.push_back(this);
}

TagQp::~TagQp() {
  const auto lock = worker_.lock();
  worker_.hurry(*shared_);
  if (shared_->tags_.size() == 1) worker_.shard().remember(*shared_);
  shared_->dual_.reset();
  shared_->connection_.remove_tag(tag_->number());
  std::erase(shared_->tags_, this);
  wipe();
  shared_.reset();
  worker_.finish_call();
}

int TagQp::modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path) {
  const auto lock = worker_.lock();
  // What was posted before the call must not be overtaken by it.
  worker_.hurry(*shared_);
  const int error = shared_->modify(*this, attr, mask, path);
  worker_.finish_call();
  return error;
}

void TagQp::enter(ibv_qp_state state) {
  const bool is_rc = init_.type == IBV_QPT_RC;
  const ibv_qp_state before = set_state(state);
  if (state == IBV_QPS_RESET) {
    tag_->reset();
    wipe();
  } else if (state == IBV_QPS_ERR) {
    tag_->fail(core::Failure::asked);
  } else if (state == IBV_QPS_RTR) {
    start_at(tag_->responder, attr_.rq_psn, is_rc);
    shared_->connection_.restart(*tag_, now());
  } else if (state == IBV_QPS_RTS && before == IBV_QPS_RTR) {
    start_at(tag_->requester, attr_.sq_psn, is_rc);
    if (shared_->dual_) shared_->dual_->writes().start_at(mrc::Psn{} + attr_.sq_psn);
  }
  if (state != before) attr_.sq_draining = state == IBV_QPS_SQD ? 1 : 0;
}

void TagQp::check_drained() {
  if (attr_.sq_draining == 0 || !tag_->requester.is_drained()) return;
  if (shared_->dual_ && !shared_->dual_->is_drained()) return;
  attr_.sq_draining = 0;
  if (std::exchange(attr_.en_sqd_async_notify, 0) != 0) raise(IBV_EVENT_SQ_DRAINED);
}

int TagQp::set_option(const std::string& key, const std::string& value) {
  if (key == "controller") {
    core::Profile profile;
    settings::set(profile, key, value);
    find_controller(profile.controller);
  }
  const auto lock = worker_.lock();
  if (shared_->connection_.is_connected()) return EBUSY;
  shared_->options_.emplace_back(key, value);
  try {
    shared_->profile_for({});
  } catch (...) {
    shared_->options_.pop_back();
    throw;
  }
  return 0;
}

int TagQp::set_unordered(bool sends, bool receives) {
  const auto lock = worker_.lock();
  if (state() > IBV_QPS_INIT) return EBUSY;
  tag_->requester.set_unordered(sends);
  tag_->responder.set_unordered(receives);
  return 0;
}

const char* TagQp::why_not(core::Operation operation) const {
  return shared_->dual_ ? shared_->dual_->refusal(operation) : nullptr;
}

bool TagQp::allows(const ibv_send_wr& request) const {
  return request.opcode != IBV_WR_BIND_MW || request.bind_mw.mw != nullptr;
}

void TagQp::submit(const ibv_send_wr& request) {
  if (DualConnection* const dual = shared_->dual_.get()) {
    prepare(request, dual->prepare(*operation_of(request.opcode)));
    dual->post(worker_.post_time());
  } else {
    prepare(request, tag_->requester.prepare());
    shared_->connection_.post_send(*tag_, worker_.post_time());
  }
  worker_.shard().touch(*shared_);
}

void TagQp::submit(const ibv_recv_wr& request, unsigned flags) {
  translate(request, flags, tag_->responder.receives().prepare());
  if (tag_->has_refused || (shared_->dual_ && shared_->dual_->awaits_receive()))
    worker_.shard().touch(*shared_);
  shared_->connection_.post_receive(*tag_);
}

}  // namespace metaroce::nic
