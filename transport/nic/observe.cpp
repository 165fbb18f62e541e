// All that the NIC tells the monitor: its figures, and its changes of state.
#include <algorithm>
#include <functional>

#include "shim/names.hpp"
#include "transport/nic/adapter.hpp"
#include "transport/nic/datagram_qp.hpp"
#include "transport/nic/tag_qp.hpp"

namespace metaroce::nic {

using shim::name_of;

namespace {

// Once MRC has carried anything, the figures are its own. Each entropy value counts as a flow.
void describe_writes(const mrc::Connection& writes, monitor::QpReport& report) {
  report.type = "MRC";
  if (report.counters.mrc_data_sent == 0) return;
  const mrc::Sender& sender = writes.sender();
  report.window = sender.nscc().packets();
  report.in_flight = sender.in_flight();
  report.rtt = sender.rtt().smoothed;
  report.limit = core::limit_names[static_cast<size_t>(sender.limit(now()))];
  report.flows.clear();
  for (monitor::PlaneReport& plane : report.planes) plane.working = false;
  const mrc::Entropies& entropies = sender.entropies();
  for (size_t index = 0; index < entropies.size(); ++index) {
    const mrc::Entropies::Value& value = entropies[index];
    const auto place = static_cast<uint32_t>(entropies.plane_of(index));
    monitor::PlaneReport& plane = report.planes[place];
    plane.working |= entropies.is_active(index);
    for (const auto& each : monitor::traffic_counters)
      plane.traffic.*each.member += value.traffic.*each.member;
    if (value.traffic.sent == 0) continue;
    report.flows.push_back(
        {.id = static_cast<uint32_t>(index), .plane = place, .rtt = value.rtt, .traffic = value.traffic});
  }
}

}  // namespace

void Adapter::add_figures(monitor::Report& report) {
  for (unsigned i = 0; i < worker_count_; ++i) {
    const auto lock = workers_[i]->lock();
    workers_[i]->shard().add_figures(report);
  }
  std::ranges::sort(report.qps, {}, &monitor::QpReport::number);
}

void Shard::add_figures(monitor::Report& report) const {
  report.add(link_->counters());
  if (mrc_) report.add(mrc_->link().counters());
  std::ranges::transform(report.controller_counters, nic_.controller_counters,
                         report.controller_counters.begin(), std::plus());
  report.devices[""] += engine_.counters();
  for (const auto& [interface, counters] : removed_) report.devices[interface] += counters;
  report.qps.reserve(report.qps.size() + engine_.endpoints().size());
  for_each([&](const Endpoint& endpoint) {
    report.devices[endpoint.interface()] += endpoint.counters();
    report.qps.push_back(endpoint.report());
  });
}

void Shard::remember(const Endpoint& endpoint) noexcept {
  try {
    if (monitor_.remembers_qps()) monitor_.remember(endpoint.report());
  } catch (const std::bad_alloc&) {
    ++engine_.counters().drop_no_memory;
  }
}

monitor::QpReport ConnectedQp::report() const {
  auto report = monitor::QpReport::of(connection_, now());
  if (dual_) describe_writes(dual_->writes(), report);
  report.interface = interface();
  report.state = name_of(tags_.front()->state());
  return report;
}

monitor::QpReport DatagramQp::report() const {
  return {.interface = interface(),
          .type = "UD",
          .state = name_of(attr_.qp_state),
          .number = number(),
          .counters = counters_};
}

void Adapter::log_changes(const Ports& before, const Ports& after) const {
  const monitor::Log& log = monitor_.log();
  for (const netdev::Interface& was : before.interfaces) {
    if (after.at(was.index) == nullptr) log("%s is gone", was.name.c_str());
  }
  for (const netdev::Interface& is : after.interfaces) {
    const netdev::Interface* const was = before.at(is.index);
    const char* const name = is.name.c_str();
    if (was != nullptr && was->name != is.name) log("%s is now called %s", was->name.c_str(), name);
    if (was == nullptr || was->carrier != is.carrier) log("%s is %s", name, is.carrier ? "up" : "down");
    if (was != nullptr && was->mtu != is.mtu) log("%s has MTU %u", name, is.mtu);
    if (was != nullptr && was->addresses != is.addresses) log("%s has other addresses", name);
  }
}

void ConnectedQp::log_connection() {
  if (!connection_.is_connected()) return logged_planes_.reset();
  const protocol::Context& context = connection_.context();
  if (context.agreement.mtu != 0 && context.agreement.mtu != context.mtu &&
      !std::exchange(has_logged_mtu_, true)) {
    worker_.shard().log()(
        "QP %#x: its path MTU is %u, but the peer's is %u, so a message of over %u bytes may fail", number_,
        context.mtu, context.agreement.mtu, std::min(context.mtu, context.agreement.mtu));
  }
  const protocol::Planes& planes = connection_.planes();
  uint16_t working = 0;
  for (size_t i = 0; i < planes.size(); ++i) {
    working |= planes.is_working(i) << i;
    if (logged_planes_ && (*logged_planes_ >> i & 1) == planes.is_working(i)) continue;
    worker_.shard().log()("QP %#x: plane %s -> %s is %s (peer %#x, path MTU %u)", number_,
                          planes.path(i).local.to_string().c_str(), planes.path(i).remote.to_string().c_str(),
                          planes.is_working(i) ? "in use" : "out of use", context.peer, context.mtu);
  }
  logged_planes_ = working;
}

void ConnectedQp::tell_of_transport() {
  if (std::exchange(has_told_of_transport_, true)) return;
  constexpr const char* fault =
      "its Writes fail, since the peer's transport is not \"mrc\"; set it at both ends";
  worker_.shard().log()("QP %#x: %s", number_, fault);
  if (pd_.nic.adapter->settings().debug) os::say("QP %#x: %s", number_, fault);
}

void ConnectedQp::log_misfit(const wire::Path& path, uint32_t mtu) const {
  worker_.shard().log()("QP %#x: cannot connect: a path MTU of %u does not fit the interface that has %s",
                        number_, mtu, path.local.to_string().c_str());
}

ibv_qp_state Qp::set_state(ibv_qp_state state) {
  const ibv_qp_state before = std::exchange(attr_.qp_state, state);
  if (before != state) worker_.shard().log()("QP %#x: %s -> %s", number_, name_of(before), name_of(state));
  return before;
}

void Qp::log_failure(core::Failure failure) const {
  const monitor::Log& log = worker_.shard().log();
  if (failure == core::Failure::peer_invalid) log("QP %#x: the peer sent an invalid request", number_);
  if (failure == core::Failure::peer_access)
    log("QP %#x: the peer asked for memory that it may not have", number_);
}

void Qp::log_failure(const core::Completion& completion) const {
  if (const char* const reason = reason_for(completion.status)) {
    worker_.shard().log()("QP %#x: a %s failed: %s", number_, completion.is_receive ? "receive" : "request",
                          reason);
  }
}

}  // namespace metaroce::nic
