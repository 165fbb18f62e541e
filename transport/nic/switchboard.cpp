#include "transport/nic/switchboard.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <random>

#include "transport/core/connection.hpp"
#include "transport/link/faults.hpp"
#include "transport/nic/links.hpp"

namespace metaroce::nic {
namespace {

// New packets in a turn.
constexpr uint32_t turn = 128;

}  // namespace

Switchboard::Switchboard(const settings::Settings& settings, link::PortGroup& group, const link::Slot& slot)
    : settings_(settings),
      group_(group),
      monitor_(monitor::Monitor::of_process(settings)),
      slot_(slot.index),
      numbers_(group.port(), slot.index, group.boards()[slot.index].ledger_file),
      link_(monitor_.tap(link::with_faults(make_link(settings, slot), settings.inject), group.port())),
      meter_(group, slot.index, settings.receive_rate_gbps) {
  needs_mcrc = wire::has_mcrc(link_->framing());
  nic_.hides_padding = link_->framing() != wire::Framing::ethernet;
  std::random_device random;
  nic_.next_nonce = uint64_t{random()} << 32 | random();
}

bool Switchboard::must_wait_for_number() { return !numbers_.find() && numbers_.is_any_at_rest(); }

uint32_t Switchboard::free_number() {
  // The ledger lies outside the process, and may be wrong.
  while (const auto number = numbers_.find()) {
    if (!endpoints_.contains(*number)) return *number;
    numbers_.take(*number);
  }
  throw os::Error(ENOMEM, "every QP number is in use");
}

void Switchboard::add(uint32_t number, Endpoint& endpoint) {
  removed_.try_emplace(endpoint.interface());
  touched_.reserve(std::bit_ceil(endpoints_.size() + 1));
  const auto timer = timers_.emplace(endpoint.books.timer, &endpoint).first;
  try {
    endpoints_[number] = &endpoint;
  } catch (...) {
    timers_.erase(timer);
    throw;
  }
  numbers_.take(number);
}

void Switchboard::remove(uint32_t number) {
  Endpoint& endpoint = *endpoints_.extract(number).mapped();
  numbers_.give_back(number);
  removed_.at(endpoint.interface()) += endpoint.counters();
  scheduler_.leave(endpoint);
  timers_.erase({endpoint.books.timer, &endpoint});
  std::erase(touched_, &endpoint);
  std::erase_if(services_, [&](const auto& service) {
    if (service.second == &endpoint) group_.unbind_service(service.first);
    return service.second == &endpoint;
  });
}

Endpoint* Switchboard::find(uint32_t number) const {
  const auto& table = (number & link::service_bit) != 0 ? services_ : endpoints_;
  const auto found = table.find(number);
  return found != table.end() ? found->second : nullptr;
}

bool Switchboard::bind_service(uint32_t service, Endpoint& endpoint) {
  if (!services_.try_emplace(service, &endpoint).second) return false;
  try {
    if (group_.bind_service(service, slot_)) return true;
  } catch (...) {
    services_.erase(service);
    throw;
  }
  services_.erase(service);
  return false;
}

void Switchboard::unbind_service(uint32_t service, const Endpoint& endpoint) {
  if (find(service) != &endpoint) return;
  group_.unbind_service(service);
  services_.erase(service);
}

void Switchboard::set_ports(std::shared_ptr<const Ports> ports) {
  ports_ = std::move(ports);
  link_->set_snapshot(ports_);
  nic_.link_gbps = ports_->top_speed_mbps() / 1000;
  meter_.set_link_speed(ports_->top_speed_mbps());
  for (const auto& [number, endpoint] : endpoints_) {
    endpoint->ports_changed(*ports_);
    touch(*endpoint);
  }
}

Intake Switchboard::receive() {
  const auto batches = link_->receive();
  if (batches.empty()) return {};
  const Time start = now();
  nic_.rate_hint = meter_.hint(start);
  latest_ = {};
  Intake intake;
  for (const link::Batch& batch : batches) {
    for (size_t at = 0; at < batch.bytes.size(); at += batch.stride) {
      dispatch(batch.bytes.subspan(at, std::min(batch.stride, batch.bytes.size() - at)), batch.route, start);
      ++intake.packets;
    }
    intake.bytes += batch.bytes.size();
  }
  meter_.count_work(intake.bytes, start);
  return intake;
}

void Switchboard::dispatch(wire::Bytes bytes, const wire::Route& route, Time now) {
  wire::Packet packet;
  if (const wire::Drop drop = wire::parse(bytes, packet, needs_mcrc); drop != wire::Drop::none)
    return counters_.count(drop);
  if (latest_.second == nullptr || latest_.first != packet.base.dest_qp) {
    latest_ = {packet.base.dest_qp, find(packet.base.dest_qp)};
  }
  Endpoint* const endpoint = latest_.second;
  if (endpoint == nullptr) return dispatch_stray(bytes, packet, route);

  const auto* const data = std::get_if<wire::Data>(&packet.body);
  if (data != nullptr && data->meth.rate_hint != 0) meter_.count_sender(*endpoint, route.path.interface);
  touch(*endpoint);
  endpoint->receive(packet, route, now, *this);
}

void Switchboard::dispatch_stray(wire::Bytes bytes, const wire::Packet& packet, const wire::Route& route) {
  const uint32_t number = packet.base.dest_qp;
  const bool is_service = (number & link::service_bit) != 0;
  const unsigned slot = link::slot_of(number);
  const auto* const control = std::get_if<wire::Control>(&packet.body);
  if (control != nullptr && slot != slot_) group_.tidy();
  if (is_service ? group_.is_bound(number)
                 : slot != slot_ && slot < link::max_slots && group_.is_live(slot)) {
    return link_->hand_on(route, bytes);
  }
  if (is_service && control != nullptr && control->type == wire::ControlType::datagram) {
    wire::Control returned = *control;
    returned.type = wire::ControlType::datagram_returned;
    return send(core::reply_route(route, settings_.profile), packet.base.reply(wire::Opcode::control),
                returned);
  }
  core::answer_stranger(packet, route, settings_.profile, counters_, *this);
}

void Switchboard::set_timer(Endpoint& endpoint, Time time) {
  auto node = timers_.extract({std::exchange(endpoint.books.timer, time), &endpoint});
  node.value().first = time;
  timers_.insert(std::move(node));
}

void Switchboard::expire(Time now) {
  while (deadline() <= now) {
    Endpoint& endpoint = *timers_.begin()->second;
    set_timer(endpoint, core::never);
    touch(endpoint);
    endpoint.expire(now);
  }
}

void Switchboard::serve(Endpoint& endpoint, Time now, uint32_t budget) {
  endpoint.transmit(now, *this, budget);
  // The packets should not wait for the books.
  if (budget != 0) link_->flush();
  awaits_answer_ = endpoint.awaits_answer();
  scheduler_.update(endpoint);
  // A deadline mostly moves later, and then the timer is left to go off for nothing.
  if (const Time time = endpoint.deadline(); time < endpoint.books.timer) set_timer(endpoint, time);
}

void Switchboard::settle(Time now) {
  while (!touched_.empty()) {
    Endpoint& endpoint = *touched_.back();
    serve(endpoint, now, 0);
    endpoint.books.is_touched = false;
    touched_.pop_back();
  }
}

bool Switchboard::give_turn(Time now) {
  Endpoint* const endpoint = scheduler_.next();
  if (endpoint == nullptr) return false;
  try {
    serve(*endpoint, now, turn);
  } catch (...) {
    touch(*endpoint);
    throw;
  }
  return true;
}

}  // namespace metaroce::nic
