#include "tools/sim/mrc.hpp"

namespace metaroce::sim {
namespace {

class MrcPair final : public Channel {
 public:
  MrcPair(MrcCluster& cluster, uint32_t from, uint32_t to)
      : requester_(cluster, from, program_), responder_(cluster, to, program_) {
    program_.on_completion = [this, &clock = cluster.fabric.clock](const core::Completion& completion) {
      clock.after({}, [report = on_completion, is_good = completion.status == core::Status::success] {
        report(is_good);
      });
    };
    requester_.connect(responder_);
    responder_.connect(requester_);
  }

  void write(uint32_t bytes) override {
    core::SendWork work{{.operation = core::Operation::write}};
    work.list.add({.length = bytes});
    requester_.post_write(work);
  }

 private:
  BlankProgram program_;
  MrcQp requester_;
  MrcQp responder_;
};

}  // namespace

MrcCluster::MrcCluster(Fabric& fabric, HostOptions options) : fabric(fabric) {
  options.protocol = core::Protocol::mrc;
  for (uint32_t host = 0; host < fabric.topology().hosts; ++host) hosts.emplace_back(fabric, host, options);
}

std::unique_ptr<Channel> MrcCluster::open(uint32_t from, uint32_t to) {
  return std::make_unique<MrcPair>(*this, from, to);
}

core::Counters MrcCluster::counters() const {
  core::Counters sum;
  for (const Host& host : hosts) sum += host.counters();
  return sum;
}

double MrcCluster::resent_share() const {
  const core::Counters sum = counters();
  return static_cast<double>(sum.resent) / static_cast<double>(sum.data_sent);
}

MrcQp::MrcQp(MrcCluster& cluster, uint32_t host, core::TagHost& program)
    : cluster_(cluster), host_(cluster.hosts[host]), program_(program) {}

void MrcQp::connect(const MrcQp& peer) {
  const Topology& topology = cluster_.fabric.topology();
  peer_host_ = peer.host_.number();
  std::vector<wire::Path> paths(topology.planes);
  for (uint32_t plane = 0; plane < topology.planes; ++plane)
    paths[plane] = Fabric::path(host_.number(), peer_host_, plane);
  const mrc::Trimming trimming{true, topology.trimmed_dscp, static_cast<uint8_t>(topology.trimmed_dscp + 1)};
  connection_.emplace(mrc::Context{host_.nic(), program_, *this, profile_, attributes_, counters, number_,
                                   peer.number_, cluster_.mtu, trimming, cluster_.terms, host_.now()},
                      paths, cluster_.first_psn);
  connection_->start_at(cluster_.first_psn);
  host_.engine().add(number_, *this);
  host_.engine().scheduler().join(*this, {paths.front().remote, 0});
}

void MrcQp::post_write(const core::SendWork& work) {
  connection_->prepare() = work;
  connection_->post(host_.now());
  host_.attend(*this);
}

void MrcQp::post_receive(uint64_t id) {
  receives_.push_back(id);
  host_.attend(*this);
}

void MrcQp::receive(const core::Arrival& arrival, core::Output& output) {
  connection_->receive(arrival, host_.now(), output);
  host_.attend(*this);
}

std::optional<uint64_t> MrcQp::take_receive() {
  if (receives_.empty()) return std::nullopt;
  const uint64_t id = receives_.front();
  receives_.pop_front();
  return id;
}

}  // namespace metaroce::sim
