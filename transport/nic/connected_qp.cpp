#include "transport/nic/connected_qp.hpp"

#include <algorithm>

#include "transport/nic/adapter.hpp"
#include "transport/nic/controllers.hpp"
#include "transport/nic/tag_qp.hpp"
#include "transport/nic/translate.hpp"

namespace metaroce::nic {

ConnectedQp::ConnectedQp(const metaroce_shim_qp_init& init, Worker& worker, uint32_t number)
    : pd_(*init.pd),
      worker_(worker),
      number_(number),
      connection_(worker.shard().nic(), number, init.type == IBV_QPT_RC,
                  pd_.nic.adapter->settings().profile) {
  worker.shard().add(number, *this);
}

ConnectedQp::~ConnectedQp() { worker_.shard().remove(number_); }

void ConnectedQp::served() {
  if (received_before_ && received_before_ != counters().data_received) {
    received_before_.reset();
    if (tags_.front()->state() == IBV_QPS_RTR) tags_.front()->raise(IBV_EVENT_COMM_EST);
  }
  if (worker_.shard().log()) log_connection();
  if (dual_ && dual_->is_peer_without_mrc()) tell_of_transport();
  if (!connection_.attributes().paused) return;
  for (TagQp* tag : tags_) tag->check_drained();
}

void ConnectedQp::ports_changed(const Ports& ports) {
  if (!connection_.is_connected()) return;
  uint16_t ready = 0;
  const protocol::Planes& planes = connection_.planes();
  for (size_t i = 0; i < planes.size(); ++i) ready |= ports.is_ready(planes.path(i)) ? 1U << i : 0;
  connection_.set_local_ports(ready);
  if (dual_) dual_->writes().set_local_ports(ready);
}

void ConnectedQp::offer_receive(uint8_t tag) {
  if (protocol::Tag* const found = connection_.tags().find(tag)) connection_.offer_receive(*found);
}

core::Profile ConnectedQp::profile_for(const wire::Address& destination) const {
  const settings::Settings& settings = pd_.nic.adapter->settings();
  core::Profile profile = settings.profile_for(destination);
  for (const auto& [key, name] : options_) {
    if (key != "profile") continue;
    const auto named = std::ranges::find(settings.profiles, name, &settings::NamedProfile::name);
    if (named == settings.profiles.end())
      throw settings::Error("the settings have no [profile." + name + "]");
    profile = named->profile;
  }
  for (const auto& [key, value] : options_) {
    if (key != "profile") settings::set(profile, key, value);
  }
  if (settings.debug) profile.qp_timeout = profile.wqe_timeout = profile.hrnr_limit = {};
  return profile;
}

int ConnectedQp::modify(TagQp& tag, const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path) {
  const bool moves = (mask & IBV_QP_STATE) != 0;
  const bool ends = moves && (attr.qp_state == IBV_QPS_ERR || attr.qp_state == IBV_QPS_RESET);
  // A tag that was reset on a working QP is brought up again by itself (§5.3.3).
  const bool is_catching_up = connection_.is_connected() && tag.tag_->state() == protocol::Tag::State::reset;
  const bool is_alone = tags_.size() > 1 && (ends ? tag.tag_->number() != 0 : is_catching_up);

  AddressList addresses = addresses_;
  if (path != nullptr && !connection_.is_connected() && !addresses.add(*path))
    return os::refuse(EINVAL, "the addresses make too many planes");
  if (moves && attr.qp_state == IBV_QPS_RTR && !connection_.is_connected()) {
    ibv_qp_attr whole = tag.attr_;
    merge(whole, attr, mask);
    if (const int error = connect(whole, addresses)) return error;
  }
  addresses_ = std::move(addresses);

  // Sequence numbers belong to the tag that takes the call, and the rest to all (table 10.1).
  merge(tag.attr_, attr, mask);
  if (!is_alone) {
    for (TagQp* other : tags_) merge(other->attr_, attr, mask & ~(IBV_QP_SQ_PSN | IBV_QP_RQ_PSN));
    set_attributes(attr, mask);
  }
  if (moves && is_alone) {
    tag.enter(attr.qp_state);
  } else if (moves) {
    enter(attr.qp_state);
  }
  worker_.shard().touch(*this);
  return 0;
}

int ConnectedQp::connect(const ibv_qp_attr& attr, const AddressList& addresses) {
  Shard& shard = worker_.shard();
  const Ports& ports = shard.ports();
  protocol::Peering peering{attr.dest_qp_num, bytes_of(attr.path_mtu), addresses.paths(ports, pd_.nic.index),
                            addresses.is_paired()};
  if (peering.paths.empty()) return os::refuse(EINVAL, "it has no pair of addresses of one family");
  const wire::Address destination = peering.paths.front().remote;
  if (peering.paths.size() == 1)
    peering.paths = ports.spread(peering.paths.front(), pd_.nic.adapter->settings().planes);
  core::Profile profile = profile_for(destination);
  if (addresses.traffic_class() != 0)
    profile.data_dscp = profile.mrc_trimmable_dscp = addresses.traffic_class() >> 2;
  if (!connection_.context().is_rc) profile.transport = core::Protocol::metaroce;
  const bool is_mrc = profile.transport == core::Protocol::mrc;
  if (const char* const reason = is_mrc ? why_not_mrc(profile) : nullptr) {
    shard.log()("QP %#x: cannot connect: %s", number_, reason);
    return os::refuse(EINVAL, "%s", reason);
  }
  peering.mtu = std::max(peering.mtu, profile.least_mtu);
  for (const wire::Path& path : peering.paths) {
    if (ports.carries(path, peering.mtu)) continue;
    log_misfit(path, peering.mtu);
    return os::refuse(EINVAL, "a path MTU of %u does not fit the interface; use the port's active_mtu",
                      peering.mtu);
  }

  std::vector<std::shared_ptr<void>> planes;
  for (const wire::Path& path : peering.paths) {
    if (auto added = shard.link().add_plane(path.local)) planes.push_back(std::move(added));
    if (is_mrc) planes.push_back(shard.mrc()->link().add_plane(path.local));
  }

  peering.controller = find_controller(profile.controller);
  connection_.profile() = std::move(profile);
  peering.shared = &shard.engine().scheduler().join(*this, {destination, wire::slot_of(peering.peer)});
  try {
    auto dual =
        is_mrc ? std::make_unique<DualConnection>(connection_, *tags_.front(), *shard.mrc(), peering,
                                                  attr.rq_psn, pd_.nic.adapter->settings().mrc_strict, now())
               : nullptr;
    connection_.connect(peering, now());
    dual_ = std::move(dual);
  } catch (...) {
    shard.engine().scheduler().leave(*this);
    throw;
  }
  planes_ = std::move(planes);
  ports_changed(ports);
  received_before_ = counters().data_received;
  has_logged_mtu_ = has_told_of_transport_ = false;
  return 0;
}

const char* ConnectedQp::why_not_mrc(const core::Profile& profile) const {
  if (worker_.shard().mrc() == nullptr)
    return "MRC's port is open only if the settings have transport = \"mrc\" somewhere";
  if (tags_.size() > 1) return "MRC has no tags";
  if (pd_.nic.adapter->settings().is_trimmed(profile.mrc_trimmable_dscp))
    return "its traffic class is that of trimmed packets";
  return nullptr;
}

void ConnectedQp::set_attributes(const ibv_qp_attr& attr, int mask) {
  protocol::Attributes& attributes = connection_.attributes();
  if ((mask & IBV_QP_TIMEOUT) != 0)
    attributes.timeout = timeout_of(pd_.nic.adapter->settings().debug ? 0 : attr.timeout);
  if ((mask & IBV_QP_RETRY_CNT) != 0) attributes.retry_count = attr.retry_cnt;
  if ((mask & IBV_QP_RNR_RETRY) != 0) attributes.rnr_retry = attr.rnr_retry;
  if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) attributes.max_reads = attr.max_rd_atomic;
  if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) attributes.rnr_backoff = core::rnr_timer_of(attr.min_rnr_timer);
}

void ConnectedQp::enter(ibv_qp_state state) {
  const bool ends = state == IBV_QPS_ERR || state == IBV_QPS_RESET;
  for (TagQp* tag : tags_) {
    if (ends || tag->state() != IBV_QPS_ERR) tag->enter(state);
  }
  connection_.set_paused(state == IBV_QPS_SQD);
  if (state != IBV_QPS_RESET) return;
  dual_.reset();
  connection_.reset();
  worker_.shard().engine().scheduler().leave(*this);
  addresses_ = {};
  planes_.clear();
}

}  // namespace metaroce::nic
