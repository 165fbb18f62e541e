#include "transport/nic/shard.hpp"

#include <random>

#include "transport/link/faults.hpp"
#include "transport/metaroce/strangers.hpp"
#include "transport/nic/links.hpp"

namespace metaroce::nic {
namespace {

// New packets in a turn.
constexpr uint32_t turn = 128;

}  // namespace

Shard::Shard(const settings::Settings& settings, const link::Slot& slot, link::PortGroup* mrc)
    : settings_(settings),
      monitor_(monitor::Monitor::of_process(settings)),
      slot_(slot),
      numbers_(slot.group->port(), slot.index, slot.group->statuses()[slot.index].ledger_file),
      link_(monitor_.tap(link::with_faults(make_link(settings, slot), settings.inject), slot.group->port())),
      protection_(make_protection(settings, slot, &monitor_)),
      port_(*link_, *protection_, wire::least_packet(link_->framing())),
      engine_(protocol::format, port_, *this, turn),
      mrc_(mrc != nullptr
               ? std::make_unique<MrcPort>(settings, *mrc, slot.index, monitor_, engine_.counters())
               : nullptr),
      meter_(*slot.group, slot.index, settings.receive_rate_gbps) {
  if (mrc_) engine_.set_second_inlet(mrc_->inlet());
  nic_.hides_padding = link_->framing() != wire::Framing::ethernet;
  nic_.protection_size = protection_->seal().overhead;
  protection_->on_mismatch = [this](const wire::Address& peer, protection::Mismatch mismatch) {
    if (!log() || now() - complained_at_ < std::chrono::seconds(1)) return;
    complained_at_ = now();
    log()("nothing passes to or from %s: %s", peer.to_string().c_str(), describe(mismatch));
  };
  std::random_device random;
  nic_.next_nonce = uint64_t{random()} << 32 | random();
}

bool Shard::must_wait_for_number() { return !numbers_.find() && numbers_.is_any_at_rest(); }

uint32_t Shard::free_number() {
  // The ledger lies outside the process, and may be wrong.
  while (const auto number = numbers_.find()) {
    if (find(*number) == nullptr) return *number;
    numbers_.take(*number);
  }
  throw os::Error(ENOMEM, "every QP number is in use");
}

void Shard::add(uint32_t number, Endpoint& endpoint) {
  removed_.try_emplace(endpoint.interface());
  engine_.add(number, endpoint);
  numbers_.take(number);
}

void Shard::remove(uint32_t number) {
  Endpoint& endpoint = *find(number);
  for (auto service = services_.find(&endpoint); service != services_.end();
       service = services_.find(&endpoint)) {
    unbind_service(service->second, endpoint);
  }
  engine_.remove(endpoint);
  numbers_.give_back(number);
  removed_.at(endpoint.interface()) += endpoint.counters();
}

bool Shard::bind_service(uint32_t service, Endpoint& endpoint) {
  if (find(service) != nullptr) return false;
  const auto entry = services_.emplace(&endpoint, service);
  const auto undo = [&] {
    engine_.remove_service(service);
    services_.erase(entry);
  };
  try {
    if (engine_.add_service(service, endpoint) && slot_.group->bind_service(service, slot_.index))
      return true;
  } catch (...) {
    undo();
    throw;
  }
  undo();
  return false;
}

void Shard::unbind_service(uint32_t service, const Endpoint& endpoint) {
  const auto [first, last] = services_.equal_range(&endpoint);
  const auto entry = std::find_if(first, last, [&](const auto& each) { return each.second == service; });
  if (entry == last) return;
  slot_.group->unbind_service(service);
  engine_.remove_service(service);
  services_.erase(entry);
}

void Shard::set_ports(std::shared_ptr<const Ports> ports) {
  ports_ = std::move(ports);
  link_->set_snapshot(ports_);
  if (mrc_) mrc_->link().set_snapshot(ports_);
  nic_.link_gbps = ports_->top_speed_mbps() / 1000;
  meter_.set_link_speed(ports_->top_speed_mbps());
  for_each([&](Endpoint& endpoint) {
    endpoint.ports_changed(*ports_);
    touch(endpoint);
  });
}

std::vector<int> Shard::descriptors() const {
  std::vector<int> all = mrc_ ? mrc_->descriptors() : std::vector<int>();
  all.push_back(link_->descriptor());
  return all;
}

bool Shard::trim() {
  const bool has_more = link_->trim();
  return (mrc_ && mrc_->link().trim()) || has_more;
}

Intake Shard::receive(Time& time) {
  Intake intake = receive_metaroce(time);
  if (mrc_) receive_mrc(intake, time);
  return intake;
}

void Shard::receive_mrc(Intake& intake, Time& time) {
  const auto batches = mrc_->link().receive();
  if (batches.empty()) return;
  time = now();
  intake.waited = std::max(intake.waited, batches.back().waited);
  for (const link::Batch& batch : batches) {
    engine_.receive(mrc_->inlet(), batch, time);
    intake.packets += batch.count();
    intake.bytes += batch.bytes.size();
  }
}

Intake Shard::receive_metaroce(Time& time) {
  const auto batches = link_->receive();
  if (batches.empty()) return {};
  const Time start = time = now();
  nic_.rate_hint = meter_.hint(engine_, start);
  Intake intake{.waited = batches.back().waited};
  for (const link::Batch& batch : batches) {
    engine_.receive(batch, start);
    intake.packets += batch.count();
    intake.bytes += batch.bytes.size();
  }
  meter_.count_work(intake.bytes, start);
  return intake;
}

void Shard::answer(const core::Arrival& arrival, core::Output& output) {
  protocol::answer_strangers(arrival, settings_.profile, engine_.counters(), output);
}

}  // namespace metaroce::nic
