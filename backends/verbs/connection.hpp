// What the tags of a QP share: its planes and its profile, which the NIC gets in the step to RTR.
#pragma once

#include "backends/verbs/nic.hpp"

namespace metaroce::verbs {

class Qp;

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Nic& nic, ibv_qp_type type, uint32_t number);
  ~Connection();

  // `qp` is the NIC's, of the tag that takes the call.
  void set_option(ibv_qp* qp, const std::string& key, const std::string& value);
  void modify(ibv_qp* qp, ibv_qp_attr attr, int mask, const metaroce_shim_path* path);

  // It is an RC QP that keeps RC's promises about memory.
  bool is_strict() const { return type == IBV_QPT_RC && profile_.rc_ordering; }

  const ibv_qp_type type;
  std::vector<Qp*> tags;
  ibv_ah_attr vector{};  // The last that the program gave.

 private:
  // The keys that plain verbs can carry out.
  struct Profile {
    // EOPNOTSUPP for any other key.
    int set(const std::string& key, std::string value);

    bool rc_ordering = true;
    uint8_t data_dscp = 0;
  };

  Profile profile_for(const ibv_gid& destination) const;
  std::vector<metaroce_shim_path> spread(const metaroce_shim_path& path) const;
  std::optional<ibv_ah_attr> vector_of(const metaroce_shim_path& path, ibv_ah_attr given) const;
  void give_planes(ibv_qp* qp, std::vector<metaroce_shim_path> paths, ibv_qp_attr& attr, int& mask);

  Nic& nic_;
  const uint32_t number_;
  bool is_connected_ = false;
  std::vector<metaroce_shim_path> paths_;
  std::optional<std::string> profile_name_;
  std::vector<std::pair<std::string, std::string>> options_;
  Profile profile_;
};

}  // namespace metaroce::verbs
