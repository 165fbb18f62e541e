// One tag of an RC or DRIVER QP, which verbs takes for a QP of its own (§10.6).
#pragma once

#include "transport/nic/connected_qp.hpp"
#include "transport/nic/qp.hpp"

namespace metaroce::nic {

class TagQp final : public Qp {
 public:
  // Tag 0 of a new QP, or a further tag. It needs the worker's lock, and throws os::Error.
  static std::unique_ptr<TagQp> create(const metaroce_shim_qp_init& init, Worker& worker);
  TagQp(const metaroce_shim_qp_init& init, std::shared_ptr<ConnectedQp> shared, uint8_t tag);
  ~TagQp() override;

  int modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path) override;
  // Throws settings::Error.
  int set_option(const std::string& key, const std::string& value);
  int set_unordered(bool sends, bool receives);

  ibv_qp_state state() const { return attr_.qp_state; }

 private:
  friend class ConnectedQp;

  const char* why_not(core::Operation operation) const override;
  bool allows(const ibv_send_wr& request) const override;
  void submit(const ibv_send_wr& request) override;
  void submit(const ibv_recv_wr& request, unsigned flags) override;
  void enter(ibv_qp_state state);
  void check_drained();

  std::shared_ptr<ConnectedQp> shared_;
  protocol::Tag* tag_ = nullptr;
};

}  // namespace metaroce::nic
