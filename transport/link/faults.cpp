#include "transport/link/faults.hpp"

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "transport/link/batcher.hpp"
#include "transport/link/wrapper.hpp"

namespace metaroce::link {
namespace {

class FaultyLink final : public LinkWrapper {
 public:
  FaultyLink(std::unique_ptr<Link> inner, const Faults& faults)
      : LinkWrapper(std::move(inner)),
        faults_(faults),
        random_(faults.seed != 0 ? faults.seed : std::random_device()()) {}

  Buffer take(const Destination& to, size_t stride) override {
    to_ = {to.route, to.receiver};
    return {std::span(packet_).first(stride)};
  }

  void send(const Batch& batch) override {
    if (strikes(faults_.loss)) return;
    if (strikes(faults_.corrupt)) {
      // Without IP, the frame's own CRC would catch it.
      if (framing() != wire::Framing::udp) return;
      const size_t bit = random_() % (batch.bytes.size() * 8);
      packet_[bit / 8] ^= std::byte{1} << (bit % 8);
    }
    if (strikes(faults_.duplicate)) hold(batch.bytes, 0);
    if (has_room() && strikes(faults_.reorder)) {
      hold(batch.bytes, sent_ + 1 + random_() % max_overtakers);
    } else {
      pass(to_, batch.bytes);
      ++sent_;
    }
    release(sent_);
  }

  // Nothing is held past a flush: the caller may sleep after it.
  void flush() override {
    release(UINT64_MAX);
    batcher_.flush();
  }

  Counters counters() const override {
    Counters counters = LinkWrapper::counters();
    counters.injected_faults += injected_;
    return counters;
  }

 private:
  static constexpr unsigned max_overtakers = 4;

  struct Held {
    Destination to;
    std::vector<std::byte> bytes;  // Keeps its memory from one packet to the next.
    uint64_t due = 0;              // It goes when this many packets have.
  };

  bool strikes(double probability) {
    const bool struck = probability > 0 && std::bernoulli_distribution(probability)(random_);
    injected_ += struck;
    return struck;
  }

  // One place is always left for a duplicate.
  bool has_room() const { return holding_ + 1 < held_.size(); }

  void pass(const Destination& to, wire::Bytes packet) {
    wire::copy(packet, batcher_.reserve(to, packet.size()).data());
    batcher_.commit();
  }

  void hold(wire::Bytes packet, uint64_t due) {
    Held& held = held_[holding_];
    try {
      held.bytes.assign(packet.begin(), packet.end());
    } catch (const std::bad_alloc&) {
      return;  // Sending never throws: this is one more loss.
    }
    held.to = to_;
    held.due = due;
    ++holding_;
  }

  void release(uint64_t now) {
    for (size_t i = holding_; i-- > 0;) {
      if (held_[i].due > now) continue;
      pass(held_[i].to, held_[i].bytes);
      std::swap(held_[i], held_[--holding_]);
    }
  }

  const Faults faults_;
  std::mt19937_64 random_;
  Batcher batcher_{inner()};
  Destination to_;
  std::array<std::byte, 65536> packet_;
  std::array<Held, 8> held_;
  size_t holding_ = 0;
  uint64_t sent_ = 0;
  uint64_t injected_ = 0;
};

}  // namespace

std::unique_ptr<Link> with_faults(std::unique_ptr<Link> link, const Faults& faults) {
  if (!faults.any()) return link;
  return std::make_unique<FaultyLink>(std::move(link), faults);
}

}  // namespace metaroce::link
