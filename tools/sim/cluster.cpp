#include "tools/sim/cluster.hpp"

namespace metaroce::sim {

Cluster::Cluster(Fabric& fabric, const HostOptions& options) : fabric(fabric) {
  for (uint32_t host = 0; host < fabric.topology().hosts; ++host) {
    HostOptions own = options;
    own.clock += std::chrono::milliseconds(1237) * host;  // No two agree.
    hosts.emplace_back(fabric, host, own);
  }
}

std::unique_ptr<Channel> Cluster::open(uint32_t from, uint32_t to) {
  return std::make_unique<Pair>(*this, from, to);
}

core::Counters Cluster::counters() const {
  core::Counters sum;
  for (const Host& host : hosts) sum += host.counters();
  return sum;
}

double Cluster::resent_share() const {
  const core::Counters sum = counters();
  return static_cast<double>(sum.resent) / static_cast<double>(sum.data_sent);
}

Pair::Pair(Cluster& cluster, uint32_t from, uint32_t to)
    : requester(cluster.hosts[from].create(true, cluster.profile)),
      responder(cluster.hosts[to].create(true, cluster.profile)),
      from_(cluster.hosts[from]),
      to_(cluster.hosts[to]) {
  program_.on_completion = [this, &clock = cluster.fabric.clock](const core::Completion& completion) {
    clock.after({}, [report = on_completion, is_good = completion.status == core::Status::success] {
      report(is_good);
    });
  };
  program_.has_relaxed_memory = cluster.has_relaxed_memory;
  for (protocol::Connection* connection : {&requester, &responder}) {
    connection->add_tag(0, program_);
    connection->attributes() = cluster.attributes;
  }
  from_.connect(requester, to_, responder.context().number, cluster.mtu, cluster.controller);
  to_.connect(responder, from_, requester.context().number, cluster.mtu, cluster.controller);
}

Pair::~Pair() {
  from_.destroy(requester);
  to_.destroy(responder);
}

void Pair::post(core::Operation operation, uint32_t bytes) {
  core::SendWork work{{.operation = operation}};
  work.list.add({.length = bytes});
  from_.post_send(requester, *requester.tags().find(0), work);
}

}  // namespace metaroce::sim
