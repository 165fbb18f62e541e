#include "tools/sim/roce.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace metaroce::sim {
namespace {

constexpr size_t overhead = 20;  // The BTH, an AETH, and the iCRC.
constexpr uint32_t max_timeouts = 7;
constexpr uint8_t data_dscp = 24, ack_dscp = 46;

}  // namespace

struct Roce::Header {
  enum class Kind : uint8_t { data, ack, nak };

  uint64_t qp = 0;
  uint32_t psn = 0;  // In an ack or a NAK, the one that is expected next.
  Kind kind = Kind::data;
  bool is_marked = false;
};

// Both ends.
class Roce::Qp final : public Channel {
 public:
  Qp(Roce& roce, uint32_t from, uint32_t to)
      : number(roce.next_qp_++), roce_(roce), window_(roce.options_.window) {
    // This gives every host the same number of QPs on each plane, which is the best that RoCEv2 can hope for.
    const Topology& topology = roce.fabric_.topology();
    const uint32_t distance = (to + topology.hosts - from) % topology.hosts;
    const uint32_t plane = (distance + distance / topology.hosts_per_leaf) % topology.planes;
    port = from * topology.planes + plane;
    route_ = {Fabric::path(from, to, plane), static_cast<uint16_t>(roce.fabric_.random.next()), data_dscp};
    roce.qps_[number] = this;
  }
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp() override { roce_.qps_.erase(number); }

  void write(uint32_t bytes) override {
    ends_.push_back((ends_.empty() ? next_ : ends_.back()) +
                    (bytes + roce_.options_.mtu - 1) / roce_.options_.mtu);
    roce_.offer(*this);
  }
  bool can_send() const { return !ends_.empty() && next_ < ends_.back() && next_ - una_ < window_; }

  void send_next() {
    ++roce_.sent_;
    if (next_ < highest_) ++roce_.resent_;
    if (next_ == una_) restart_timer();
    roce_.send({number, next_++}, roce_.options_.mtu, route_);
    highest_ = std::max(highest_, next_);
  }

  void take_data(const Header& data, const wire::Route& route) {
    const bool is_early = data.psn > expected_;
    // One NAK for each gap. If the resend is lost too, only the timer is left.
    if (is_early && std::exchange(has_naked_, true)) return;
    if (data.psn == expected_) {
      ++expected_;
      has_naked_ = false;
    }
    const auto kind = is_early ? Header::Kind::nak : Header::Kind::ack;
    roce_.send({number, expected_, kind, route.ecn == wire::Ecn::congestion}, 0,
               {route.path, route.entropy, ack_dscp});
  }

  void take_ack(const Header& ack) {
    if (ack.psn > una_) {
      una_ = ack.psn;
      timeouts_ = 0;
      restart_timer();
      window_ = std::clamp(window_ + (ack.is_marked ? -0.5 : 1 / window_), 1.0, roce_.options_.window);
    }
    next_ = ack.kind == Header::Kind::nak ? una_ : std::max(next_, una_);
    while (!ends_.empty() && ends_.front() <= una_) complete(true);
    roce_.offer(*this);
  }

  void expire() {
    is_armed_ = false;
    if (ends_.empty() || next_ == una_) return;
    if (roce_.fabric_.clock.now() < expires_) return arm();
    next_ = una_;
    window_ = std::max(window_ / 2, 1.0);
    if (++timeouts_ <= max_timeouts) return roce_.offer(*this);
    while (!ends_.empty()) complete(false);
  }

  const uint64_t number;
  uint32_t port = 0;
  bool is_ready = false;

 private:
  void restart_timer() {
    expires_ = roce_.fabric_.clock.now() + roce_.options_.timeout;
    arm();
  }
  void arm() {
    if (!std::exchange(is_armed_, true)) roce_.fabric_.clock.at(expires_, roce_, number);
  }
  void complete(bool has_succeeded) {
    ends_.erase(ends_.begin());
    roce_.fabric_.clock.after({}, [report = on_completion, has_succeeded] { report(has_succeeded); });
  }

  Roce& roce_;
  wire::Route route_;
  std::vector<uint32_t> ends_;  // The PSN after each write that is under way.
  uint32_t una_ = 0;
  uint32_t next_ = 0;
  uint32_t highest_ = 0;
  double window_;
  Time expires_;
  uint32_t timeouts_ = 0;
  bool is_armed_ = false;

  uint32_t expected_ = 0;
  bool has_naked_ = false;
};

Roce::Roce(Fabric& fabric, const Options& options)
    : fabric_(fabric),
      options_(options),
      ports_(fabric.topology().hosts * fabric.topology().planes),
      next_qp_(ports_.size()) {
  for (uint32_t host = 0; host < fabric.topology().hosts; ++host) fabric.attach(host, *this);
}

std::unique_ptr<Channel> Roce::open(uint32_t from, uint32_t to) {
  return std::make_unique<Qp>(*this, from, to);
}

Roce::Qp* Roce::find(uint64_t number) {
  const auto found = qps_.find(number);
  return found != qps_.end() ? found->second : nullptr;
}

void Roce::send(const Header& header, size_t size, const wire::Route& route) {
  packet_.resize(overhead + size);
  std::memcpy(packet_.data(), &header, sizeof header);
  fabric_.send(packet_, route);
}

void Roce::receive(wire::Bytes packet, const wire::Route& route) {
  Header header;
  std::memcpy(&header, packet.data(), sizeof header);
  Qp* const qp = find(header.qp);
  if (qp == nullptr) return;
  header.kind == Header::Kind::data ? qp->take_data(header, route) : qp->take_ack(header);
}

void Roce::offer(Qp& qp) {
  if (!qp.can_send() || std::exchange(qp.is_ready, true)) return;
  Port& port = ports_[qp.port];
  port.ready.push_back(qp.number);
  if (!std::exchange(port.is_sending, true)) fabric_.clock.at(fabric_.clock.now(), *this, qp.port);
}

void Roce::act(uint64_t argument) {
  if (argument >= ports_.size()) {
    if (Qp* const qp = find(argument)) qp->expire();
    return;
  }
  Port& port = ports_[argument];
  port.is_sending = !port.ready.empty();
  if (!port.is_sending) return;
  Qp* const qp = find(port.ready.front());
  port.ready.pop_front();
  if (qp != nullptr) {
    qp->is_ready = false;
    if (qp->can_send()) qp->send_next();
    offer(*qp);
  }
  const uint32_t planes = fabric_.topology().planes;
  fabric_.clock.at(fabric_.up(argument / planes, argument % planes).busy_until, *this, argument);
}

}  // namespace metaroce::sim
