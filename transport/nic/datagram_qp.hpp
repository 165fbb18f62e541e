// A UD QP.
#pragma once

#include <vector>

#include "transport/core/ring.hpp"
#include "transport/metaroce/datagrams.hpp"
#include "transport/nic/endpoint.hpp"
#include "transport/nic/qp.hpp"

namespace metaroce::nic {

class DatagramQp final : public Qp, public Endpoint, private core::Transport {
 public:
  // It needs the worker's lock.
  DatagramQp(const metaroce_shim_qp_init& init, Worker& worker);
  ~DatagramQp() override;

  int modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path) override;

  core::Transport& transport() override { return *this; }
  const core::Counters& counters() const override { return counters_; }
  const std::string& interface() const override { return nic.interface; }
  monitor::QpReport report() const override;

 private:
  struct Send {
    core::SendWork work;
    metaroce_shim_path path;
    uint32_t qp;
    uint32_t qkey;
  };

  bool receive(const core::Arrival& arrival, Time now, core::Output& output) override;
  void serve(Time now, core::Output& output, core::Allowance allowance) override;
  // Nothing holds a datagram back, so it never waits for a turn.
  core::Demand demand() const override { return {}; }
  void take(const protocol::Datagram& datagram, const wire::Route& route, size_t packet_size);

  bool allows(const ibv_send_wr& request) const override;
  void submit(const ibv_send_wr& request) override;
  void submit(const ibv_recv_wr& request, unsigned flags) override;
  core::Status send(const Send& message, Time now, core::Output& output);
  // The size of the next receive, if there is one. An SRQ gives it up only if it holds `length` bytes.
  std::optional<uint64_t> next_receive(size_t length);
  void fail(core::Failure failure);
  void flush_receives();

  core::Ring<Send> sends_;
  core::Ring<core::ReceiveWork> receives_;
  std::vector<std::byte> payload_;
  core::Counters counters_;
  const uint16_t entropy_;
};

}  // namespace metaroce::nic
