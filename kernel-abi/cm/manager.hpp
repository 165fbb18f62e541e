// The ids of one process, and what librdmacm's calls do to them. One thread at a time may use it.
#pragma once

#include <map>

#include "kernel-abi/cm/id.hpp"
#include "kernel-abi/discovery.hpp"

namespace metaroce::cm {

class Manager final : Surroundings {
 public:
  explicit Manager(std::function<void(int)> watch,
                   const settings::Settings& settings = kernel_abi::settings_or_defaults())
      : kernel_(watch), network_(std::move(watch), settings.udp_port), connections_(*this, settings.debug) {}

  // ids.cpp
  Id& create(Channel& channel, uint64_t uid, Space space, bool datagram);
  Id& find(const Channel& channel, uint32_t handle);
  void destroy(Id& id);
  void migrate(Id& id, Channel& channel);
  rdma_ucm_event_resp take_event(Channel& channel);
  void close(const Channel& channel);

  // addresses.cpp
  void bind(Id& id, const Name& name);
  void resolve_address(Id& id, const std::optional<Name>& source, Name destination);
  void resolve_route(Id& id);
  void listen(Id& id, uint32_t backlog);

  // twins.cpp
  Kernel& kernel() { return kernel_; }
  // Whether to bind it there, and whether to resolve the address there.
  bool is_for_kernel(const Id& id, const Name& source);
  bool is_for_kernel(const Id& id, const std::optional<Name>& source, const Name& destination);

  // handshake.cpp
  void connect(Id& id, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
  void accept(Id& id, uint64_t uid, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
  void reject(Id& id, Reason reason, std::span<const uint8_t> private_data);
  void establish(Id& id);
  void disconnect(Id& id);
  void disconnect_all();
  // Takes in what has arrived, and does what is due.
  void progress();
  const Connections& connections() const { return connections_; }

 private:
  static Time now() { return std::chrono::steady_clock::now(); }
  Id& add(Id id);
  static void claim_port(Id& id);
  Id* listener_for(const Message& request);
  bool bind_twin(Id& id);
  void listen_by_twin(Id& id, uint32_t backlog);
  void take_kernels_events();

  Token new_token() override;
  void send(const Peer& peer, const Message& message) override { network_.send(peer, message); }
  bool inquire(const Peer& peer, Time time) override { return network_.inquire(peer, time); }
  Admission admit(Token token, const Peer& peer, const Message& request) override;
  void notify(Token token, Notice notice, const Message& cause) override;

  Kernel kernel_;
  Ports ports_;
  Network network_;
  Connections connections_;
  uint32_t next_handle_ = 0;
  std::map<uint32_t, Id> ids_;
  std::map<Token, Id*> by_token_;
  std::vector<Id*> listeners_;
};

}  // namespace metaroce::cm
