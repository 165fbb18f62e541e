// One end of a QP, whose peer is the test: packets are scripted, and so is the time.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "tools/sim/program.hpp"
#include "transport/metaroce/connection.hpp"

namespace metaroce::protocol::test {

using namespace std::chrono_literals;
using sim::Region;
using wire::AckStatus;
using wire::Opcode;

constexpr uint32_t own_qp = 11, peer_qp = 22, mtu = 1024;

struct Setup {
  Profile profile;
  bool is_rc = false;
  bool connects = true;
  uint32_t mtu = test::mtu;
  uint32_t planes = 1;
  uint32_t tags = 1;
  ReceiveQueue::Source source = ReceiveQueue::Source::own;
  const metaroce_cc* controller = nullptr;  // None: the baseline.
};

// A data packet from the peer. An MSN or a CSN that is not given is 0.
struct Script {
  Opcode opcode = Opcode::send_last;
  uint16_t flow = 0;
  uint16_t fsn = 0;
  uint16_t una = 0;
  uint8_t tag = 0;
  uint16_t msn = 0;
  uint16_t csn = 0;
  uint16_t posn = 0;
  uint32_t size = 0;  // Of the payload, whose every byte is `fill`.
  uint8_t fill = 1;
  wire::Reth reth;
  uint32_t immediate = 0;
  uint64_t operand = 0;
  uint64_t compare = 0;
  bool asks = true;
  bool resent = false;
  bool solicited = false;
  bool marked = false;
  uint32_t timestamp = 1;
  uint16_t entropy = 50000;
  uint32_t source_qp = peer_qp;
};

// An ack from the peer.
struct Reply {
  uint16_t flow = 0;
  int cumulative = -1;
  std::vector<int> received;  // FSNs beyond the cumulative one.
  std::vector<int> refused;
  std::optional<int> max;           // By default what the above imply,
  std::optional<AckStatus> status;  // and so is this.
  uint8_t backoff = 0;
  uint8_t tag = 0;
  int cdmsn = -1;
  uint8_t marks = 0;
  uint16_t hint = 0;
  uint16_t ports = 0;
  std::optional<Duration> rtt;  // By default it echoes the flow's latest packet.
};

// A packet that the QP sent.
struct Seen {
  wire::Base base;
  wire::Route route;
  wire::Data data;  // Whichever of these its opcode has.
  wire::Ack ack;
  wire::RnrCancel cancel;
  wire::Control control;
  std::vector<std::byte> payload;
  size_t size = 0;
};
using Packets = std::vector<Seen>;

// "flow:FSN" for each data packet, with R and T after it where they are set.
std::string fsns(const Packets& packets);
// One digit for each data packet: its A bit.
std::string asks(const Packets& packets);
// The value of a range's bytes if they are all the same, or else -1.
int filling(const Region& region, size_t offset, size_t size);
wire::Reth whole(const Region& region);
wire::Path path(uint32_t plane);

class Bench : private Output {
 public:
  explicit Bench(const Setup& setup = {});
  void connect();
  // The peer shows itself to be one of ours.
  void greet();

  // Each returns what the QP sends in answer.
  Packets post(Request request, uint32_t length, uint8_t tag = 0);
  Packets write(uint32_t packets, uint8_t tag = 0);
  Packets post_receive(Region& buffer, uint8_t tag = 0);
  Packets give(const Script& script);
  Packets ack(const Reply& reply);
  Packets give(const wire::Packet& packet, uint32_t plane = 0);
  Packets wait(Duration time);
  Packets drain();

  // For several things at once, before a `drain`.
  void put(const Script& script);
  void prepare(Request request, uint32_t length, uint8_t tag = 0);

  // The one ack that answers the packet. Throws if there is not exactly one.
  wire::Ack answer(const Script& script);
  // Acknowledges each data packet by itself after `rtt`, and returns what that lets the QP send.
  Packets ack_each(const Packets& packets, Duration rtt = 10us, Reply like = {});

  Region& buffer(size_t size) { return regions.add(size); }
  // Posts a new buffer.
  Region& receive(size_t size = mtu, uint8_t tag = 0);
  // The ids of a tag's completions, with "!" after each that failed. Requests count from 0, and a receive's
  // id is its buffer's key.
  std::string completed(uint8_t tag = 0) const;
  const Completion& last(uint8_t tag = 0) const {
    return programs[tag].completions.at(programs[tag].completions.size() - 1);
  }
  bool has_failed(uint8_t tag = 0) const { return !programs[tag].failures.empty(); }
  Tag& tag(uint8_t number = 0) const { return *connection.tags().find(number); }
  const Window& window() const { return connection.sender().window(); }
  // Each FWND up to the last that is not zero.
  std::string windows() const;

  Time now{1h};
  Nic nic;
  sim::Regions regions;
  std::deque<sim::Program> programs;
  std::deque<ReceiveWork> shared_receives;
  Connection connection;
  const Counters& counters;
  Region* local = nullptr;  // That of the latest request.

 private:
  Unsealed reserve(const wire::Route& route, uint32_t qp, size_t size, bool is_tracked) override;
  Ticket commit() override;

  Setup setup_;
  uint64_t next_id_ = 0;
  std::vector<std::byte> bytes_;
  wire::Route route_;
  Packets sent_;
  std::vector<Seen> latest_;  // Of each flow.
};

// One flow with a window of `packets` from the start, and no tail probes.
Setup one_flow(uint32_t packets = 32);

}  // namespace metaroce::protocol::test
