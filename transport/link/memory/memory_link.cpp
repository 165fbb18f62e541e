#include "transport/link/memory/memory_link.hpp"

#include <list>
#include <optional>
#include <random>

#include "transport/link/batcher.hpp"
#include "transport/link/memory/ring.hpp"
#include "transport/link/udp/steering.hpp"
#include "transport/link/wrapper.hpp"

namespace metaroce::link {
namespace {

// Until a ring is accepted, it is offered again after this many batches.
constexpr uint32_t batches_between_offers = 256;
// While only rings bring packets, the socket is read at every so many calls.
constexpr uint32_t calls_between_reads = 32;
constexpr size_t bytes_per_call = 192 << 10;

class MemoryLink final : public LinkWrapper {
 public:
  MemoryLink(std::unique_ptr<UdpLink> udp, const Slot& slot) : LinkWrapper(std::move(udp)), slot_(slot) {}
  ~MemoryLink() override {
    for (const auto& out : outs_) {
      if (out && out->ring && out->ring->is_drained()) close(*out->ring);
    }
  }

  Buffer take(const Destination& to, size_t stride) override {
    to_ = to;
    taken_ = writer_for(to);
    if (taken_ == nullptr) return inner().take(to, stride);
    std::span<std::byte> room = taken_->take();
    if (room.empty()) room = overflow_;
    return {room.first(std::min(room.size(), 64 * stride))};
  }

  void send(const Batch& batch) override {
    if (taken_ == nullptr) return inner().send(batch);
    // Control packets have no congestion control, and some process must answer them even if theirs has died.
    if (batch.bytes[0] == std::byte{control_opcode}) return send_beneath(batch);
    if (batch.bytes.data() == overflow_.data()) {
      counters_.tx_dropped += batch.count();
      return;
    }
    taken_->send(batch);
    counters_.tx_packets += batch.count();
    counters_.tx_bytes += batch.bytes.size();
    if (taken_->is_asleep() && udp().ring_doorbell(wire::slot_of(to_.receiver))) taken_->note_woken();
  }

  std::span<const Batch> receive() override {
    if (ins_.empty()) return read_socket();
    if (++calls_since_read_ >= calls_between_reads) {
      if (const auto batches = read_socket(); !batches.empty()) return batches;
    }
    return read_rings();
  }

  bool may_sleep() override {
    calls_since_read_ = calls_between_reads;
    bool is_empty = true;
    for (In& in : ins_) {
      in.ring.release();
      in.ring.sleep();
      is_empty &= in.ring.is_empty();
    }
    return is_empty;
  }

  bool trim() override {
    bool is_any_left = false;
    for (auto& out : outs_) {
      // If the slot has passed to another user, its life has not changed in our memory.
      const bool is_orphan = out && out->ring && !slot_.group->is_live(&out - outs_.data());
      if (out && (!std::exchange(out->was_used, false) || is_orphan)) {
        // A reader that is only stopped will still want what is there.
        if (out->ring && (out->ring->is_drained() || is_orphan)) close(*out->ring);
        out.reset();
      }
      is_any_left |= out != nullptr;
    }
    std::erase_if(ins_, [&](const In& in) {
      const bool is_orphan = in.ring.is_empty() && !slot_.group->is_live(in.from);
      if (is_orphan) in.ring.discard();
      return is_orphan || !in.ring.is_open();
    });
    return inner().trim() || is_any_left || !ins_.empty();
  }

  void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) override {
    inner().set_snapshot(snapshot);
    snapshot_ = snapshot;
    hosts_.fill({});
  }

  Counters counters() const override {
    Counters sum = LinkWrapper::counters();
    for (const auto field : {&Counters::tx_packets, &Counters::tx_bytes, &Counters::tx_dropped,
                             &Counters::rx_packets, &Counters::rx_bytes, &Counters::rx_unchosen}) {
      sum.*field += counters_.*field;
    }
    sum.tx_by_memory = counters_.tx_packets;
    return sum;
  }

 private:
  struct Out {
    std::optional<RingWriter> ring;
    uint32_t life = 0;  // Of the slot that it leads to.
    uint32_t batches = 0;
    bool was_used = true;
  };
  struct In {
    // Built in place, so that nothing can fail once the ring is accepted.
    In(unsigned slot, int file, off_t offset) : from(slot), ring(file, offset) {}

    unsigned from;
    RingReader ring;
  };
  struct Host {
    wire::Address address;
    int interface = 0;  // The one that has it. 0: it is another host's.
  };

  UdpLink& udp() { return static_cast<UdpLink&>(inner()); }

  static off_t offset_of(unsigned from, unsigned to) { return (1 + from * max_slots + to) * Ring::spacing; }

  static void close(RingWriter& ring) {
    ring.close();
    ring.discard();
  }

  int interface_of(const wire::Address& address) {
    Host& known = hosts_[address.bytes[15] % hosts_.size()];
    if (known.address != address) {
      const netdev::Interface* const owner = snapshot_->owner(address, 0);
      known = {address, owner != nullptr && owner->up && !address.is_link_local_v6() ? owner->index : 0};
    }
    return known.interface;
  }

  RingWriter* writer_for(const Destination& to) try {
    const unsigned slot = wire::slot_of(to.receiver);
    if (interface_of(to.route.path.remote) == 0 || slot >= slot_.group->statuses().size()) return nullptr;
    const uint32_t life = slot_.group->statuses()[slot].life;
    std::unique_ptr<Out>& out = outs_[slot];
    if (!out || out->life != life || (out->ring && !out->ring->is_open())) {
      out = std::make_unique<Out>(Out{.life = life});
      if (slot_.group->is_live(slot))
        out->ring.emplace(slot_.group->memory_file(), offset_of(slot_.index, slot), ++name_);
    }
    out->was_used = true;
    if (!out->ring) return nullptr;
    if (out->ring->is_accepted()) return &*out->ring;
    if (out->batches++ % batches_between_offers == 0) udp().ring_doorbell(slot);
    return nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }

  void send_beneath(const Batch& batch) {
    Batcher batcher(inner());
    batch.for_each([&](wire::Bytes packet) {
      wire::copy(packet, batcher.reserve({to_.route, to_.receiver}, packet.size()).data());
      batcher.commit();
    });
    batcher.flush();
  }

  std::span<const Batch> read_socket() {
    const auto batches = inner().receive();
    while (const auto caller = udp().next_caller()) accept(*caller);
    calls_since_read_ = batches.empty() ? 0 : calls_between_reads - 2;
    return batches;
  }

  void accept(unsigned from) try {
    const auto known = std::ranges::find(ins_, from, &In::from);
    if (known != ins_.end() && known->ring.is_open()) return;
    if (known != ins_.end()) ins_.erase(known);
    ins_.emplace_back(from, slot_.group->memory_file(), offset_of(from, slot_.index));
  } catch (const std::exception&) {
    return;  // Its packets go on coming by the socket.
  }

  std::span<const Batch> read_rings() {
    size_t count = 0, bytes = 0;
    for (In& in : ins_) in.ring.release();
    for (auto in = ins_.begin(); in != ins_.end(); ++in) {
      for (size_t tries = 0; tries < batches_.size() && count < batches_.size() && bytes < bytes_per_call;
           ++tries) {
        Batch& batch = batches_[count];
        if (!in->ring.next(batch)) break;
        counters_.rx_packets += batch.count();
        counters_.rx_bytes += batch.bytes.size();
        bytes += batch.bytes.size();
        wire::Path& path = batch.route.path;
        path = {path.remote, path.local, interface_of(path.remote)};
        udp().admits(path.interface) ? ++count : counters_.rx_unchosen += batch.count();
      }
      if (count == batches_.size() || bytes >= bytes_per_call) {
        // The others come first next time.
        ins_.splice(ins_.end(), ins_, ins_.begin(), std::next(in));
        break;
      }
    }
    return {batches_.data(), count};
  }

  const Slot slot_;
  std::shared_ptr<const netdev::Snapshot> snapshot_ = std::make_shared<netdev::Snapshot>();
  std::array<Host, 64> hosts_;
  std::array<std::unique_ptr<Out>, max_slots> outs_;
  std::list<In> ins_;
  uint64_t name_ = uint64_t{std::random_device()()} << 32;
  Destination to_;
  RingWriter* taken_ = nullptr;
  uint32_t calls_since_read_ = 0;
  Counters counters_;
  std::array<Batch, 32> batches_;
  std::array<std::byte, largest_packet> overflow_;
};

}  // namespace

std::unique_ptr<Link> with_memory_link(std::unique_ptr<UdpLink> udp, const Slot& slot) {
  return std::make_unique<MemoryLink>(std::move(udp), slot);
}

}  // namespace metaroce::link
