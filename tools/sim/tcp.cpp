#include "tools/sim/tcp.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace metaroce::sim {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

enum Event : uint8_t { pace, timer };
constexpr size_t ack_size = 32;
constexpr Duration timeout = 250ms;

}  // namespace

Tcp::Tcp(Fabric& fabric, uint32_t from, uint32_t to, Algorithm algorithm)
    : fabric_(fabric),
      route_{Fabric::path(from, to, 0), 0, 0, wire::Ecn::not_capable},
      algorithm_(algorithm) {
  fabric.attach(from, *this);
  fabric.attach(to, *this);
  act(timer);
}

void Tcp::act(uint64_t event) {
  if (is_stopped_) return;
  if (event == pace) is_waiting_ = false;
  if (event == timer) {
    if (fabric_.clock.now() - heard_at_ > timeout) flight_.clear();
    fabric_.clock.at(fabric_.clock.now() + timeout, *this, timer);
  }
  transmit();
}

void Tcp::transmit() {
  const Time now = fabric_.clock.now();
  while (!is_stopped_ && !is_waiting_ && static_cast<double>(flight_.size()) + 1 <= window_) {
    if (now < send_at_) {
      is_waiting_ = true;
      return fabric_.clock.at(send_at_, *this, pace);
    }
    if (pace_ != 0) send_at_ = now + std::chrono::duration_cast<Duration>(Seconds(1 / pace_));
    std::array<std::byte, segment_size> segment{};
    std::memcpy(segment.data(), &next_, sizeof next_);
    flight_.push_back({next_++, now, delivered_});
    fabric_.send(segment, route_);
  }
}

void Tcp::receive(wire::Bytes packet, const wire::Route& route) {
  if (packet.size() != ack_size) return fabric_.send(packet.first(ack_size), {route.path, 0, 0, route.ecn});
  uint64_t number = 0;
  std::memcpy(&number, packet.data(), sizeof number);
  acknowledged(number);
  transmit();
}

void Tcp::acknowledged(uint64_t number) {
  ++delivered_;
  heard_at_ = fabric_.clock.now();
  bool has_lost = false;
  for (; !flight_.empty() && flight_.front().number < number; flight_.pop_front())
    has_lost |= flight_.front().number >= round_end_;
  if (flight_.empty() || flight_.front().number != number) return;
  const Segment segment = flight_.front();
  flight_.pop_front();
  algorithm_ == Algorithm::cubic ? follow_cubic(has_lost) : follow_bbr(segment, heard_at_ - segment.sent_at);
}

void Tcp::follow_cubic(bool has_lost) {
  constexpr double beta = 0.7, c = 0.4;
  if (has_lost) {
    peak_ = window_ < peak_ ? window_ * (1 + beta) / 2 : window_;
    reno_ = window_ = std::max(window_ * beta, 2.0);
    lost_at_ = heard_at_;
    round_end_ = next_;
  } else if (peak_ == 0) {
    ++window_;
  } else {
    const double past_peak = Seconds(heard_at_ - lost_at_).count() - std::cbrt(peak_ * (1 - beta) / c);
    reno_ += 3 * (1 - beta) / (1 + beta) / window_;
    const double goal =
        std::clamp(std::max(c * std::pow(past_peak, 3) + peak_, reno_), window_, 1.5 * window_);
    window_ += (goal - window_) / window_;
  }
}

void Tcp::follow_bbr(const Segment& segment, Duration rtt) {
  if (segment.number >= round_end_) {
    round_end_ = next_;
    rates_[++rounds_ % rates_.size()] = 0;
  }
  double& latest = rates_[rounds_ % rates_.size()];
  latest = std::max(latest, static_cast<double>(delivered_ - segment.delivered) / Seconds(rtt).count());
  if (rtt <= least_rtt_ || heard_at_ > least_rtt_at_ + 10s) {
    least_rtt_ = rtt;
    least_rtt_at_ = heard_at_;
  }
  const double rate = std::ranges::max(rates_);
  const bool is_starting = rounds_ < 8;
  pace_ = rate * (is_starting ? 2.89 : rounds_ % 8 == 0 ? 1.25 : rounds_ % 8 == 1 ? 0.75 : 1);
  // Linux adds three bursts, of two segments at least.
  window_ = (is_starting ? 2.89 : 2) * rate * Seconds(least_rtt_).count() + 3 * std::max(rate / 1000, 2.0);
}

}  // namespace metaroce::sim
