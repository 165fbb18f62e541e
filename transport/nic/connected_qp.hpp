// An RC or DRIVER QP: a MetaRoCE connection, set up through verbs (chapter 10).
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "transport/metaroce/connection.hpp"
#include "transport/nic/address_list.hpp"
#include "transport/nic/dual_connection.hpp"
#include "transport/nic/endpoint.hpp"
#include "transport/nic/nic.hpp"

namespace metaroce::nic {

class TagQp;
class Worker;

// What the tags of a QP share. It lasts as long as any of them.
class ConnectedQp final : public Endpoint, public std::enable_shared_from_this<ConnectedQp> {
 public:
  ConnectedQp(const metaroce_shim_qp_init& init, Worker& worker, uint32_t number);
  ~ConnectedQp();

  core::Transport& transport() override {
    return dual_ ? static_cast<core::Transport&>(*dual_) : connection_;
  }
  core::Transport* second_transport() override { return dual_ ? &dual_->writes() : nullptr; }
  void served() override;
  const core::Counters& counters() const override { return connection_.context().counters; }
  const std::string& interface() const override { return pd_.nic.interface; }
  monitor::QpReport report() const override;
  void ports_changed(const Ports& ports) override;
  void offer_receive(uint8_t tag) override;

  const protocol::Connection& connection() const { return connection_; }
  const std::vector<TagQp*>& tags() const { return tags_; }

 private:
  friend class TagQp;

  int modify(TagQp& tag, const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path);
  int connect(const ibv_qp_attr& attr, const AddressList& addresses);
  const char* why_not_mrc(const core::Profile& profile) const;
  void enter(ibv_qp_state state);
  void set_attributes(const ibv_qp_attr& attr, int mask);
  core::Profile profile_for(const wire::Address& destination) const;
  void log_connection();
  void tell_of_transport();
  void log_misfit(const wire::Path& path, uint32_t mtu) const;

  metaroce_shim_pd& pd_;
  Worker& worker_;
  const uint32_t number_;
  protocol::Connection connection_;
  std::unique_ptr<DualConnection> dual_;  // While it is connected with MRC.
  std::vector<TagQp*> tags_;
  AddressList addresses_;
  std::vector<std::shared_ptr<void>> planes_;  // Keep the link open to other interfaces than the device's.
  std::vector<std::pair<std::string, std::string>> options_;
  std::optional<uint64_t> received_before_;  // Data packets, until the first of this life has come.
  bool has_logged_mtu_ = false;
  bool has_told_of_transport_ = false;
  std::optional<uint16_t> logged_planes_;  // Those that worked when the log was last told.
};

}  // namespace metaroce::nic
