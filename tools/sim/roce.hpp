// A model of RoCEv2 on a lossy fabric, to set beside MetaRoCE: each QP keeps to one plane and one path,
// and goes back to the first packet that is missing. It has no PFC. In place of DCQCN it has a window that
// starts at the link's rate and answers marks as DCTCP does.
#pragma once

#include <deque>
#include <unordered_map>

#include "tools/sim/channel.hpp"
#include "tools/sim/fabric.hpp"

namespace metaroce::sim {

class Roce final : public Transport, private Station, private Actor {
 public:
  struct Options {
    uint32_t mtu = 4096;
    double window = 0;  // The largest, in packets.
    Duration timeout{0};
  };

  Roce(Fabric& fabric, const Options& options);
  Roce(const Roce&) = delete;
  Roce& operator=(const Roce&) = delete;

  std::unique_ptr<Channel> open(uint32_t from, uint32_t to) override;
  double resent_share() const override { return static_cast<double>(resent_) / static_cast<double>(sent_); }

 private:
  class Qp;
  struct Header;
  // A host's port serves its QPs by turns.
  struct Port {
    std::deque<uint64_t> ready;
    bool is_sending = false;
  };

  void receive(wire::Bytes packet, const wire::Route& route) override;
  // A port's turn to send, or a QP's timer.
  void act(uint64_t argument) override;
  void send(const Header& header, size_t size, const wire::Route& route);
  void offer(Qp& qp);
  Qp* find(uint64_t number);

  Fabric& fabric_;
  Options options_;
  std::vector<Port> ports_;
  std::unordered_map<uint64_t, Qp*> qps_;
  uint64_t next_qp_;  // They are numbered on from the ports.
  std::vector<std::byte> packet_;
  uint64_t sent_ = 0;
  uint64_t resent_ = 0;
};

}  // namespace metaroce::sim
