#include "backends/verbs/connection.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "provider/metarocedv.h"
#include "transport/os/attempt.hpp"

namespace metaroce::verbs {
namespace {

bool is_filled_with(const ibv_gid& gid, uint8_t byte) { return std::ranges::count(gid.raw, byte) == 16; }

// The others join a pool (§10.8.1).
bool is_pair(const metaroce_shim_path& path) {
  return !is_filled_with(path.local, 0) && !is_filled_with(path.remote, 0xff);
}

bool has_remote(const metaroce_shim_path& path) { return !is_filled_with(path.remote, 0xff); }

void add_once(std::vector<metaroce_shim_path>& paths, const metaroce_shim_path& path) {
  const auto is_same = [&](const metaroce_shim_path& each) {
    return std::ranges::equal(each.local.raw, path.local.raw) &&
           std::ranges::equal(each.remote.raw, path.remote.raw);
  };
  if (std::ranges::none_of(paths, is_same)) paths.push_back(path);
}

size_t planes_in(const std::vector<metaroce_shim_path>& paths) {
  const size_t pairs = std::ranges::count_if(paths, is_pair);
  const size_t remotes = std::ranges::count_if(paths, has_remote) - pairs;
  const size_t locals = paths.size() - pairs - remotes;
  return std::max({pairs, locals, remotes, locals * remotes});
}

// A lambda as the `visit` of a call to the host, with its address as the argument.
template <class Lambda, class... Arguments>
int visit(void* lambda, Arguments... arguments) noexcept {
  return os::attempt([&] { (*static_cast<Lambda*>(lambda))(arguments...); });
}

}  // namespace

Connection::Connection(Nic& nic, ibv_qp_type type, uint32_t number) : type(type), nic_(nic), number_(number) {
  nic.connections[number] = this;
}

Connection::~Connection() { nic_.connections.erase(number_); }

int Connection::Profile::set(const std::string& key, std::string value) {
  if (key == "rc_ordering") {
    constexpr std::array words{"false", "true", "0", "1", "no", "yes", "off", "on"};
    for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto word = std::ranges::find(words, value);
    if (word == words.end()) return EINVAL;
    rc_ordering = (word - words.begin()) % 2 == 1;
    return 0;
  }
  if (key != "data_dscp") return EOPNOTSUPP;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), data_dscp);
  return error == std::errc() && *end == '\0' && data_dscp < 64 ? 0 : EINVAL;
}

void Connection::set_option(ibv_qp* qp, const std::string& key, const std::string& value) {
  if (is_connected_) throw os::Error(EBUSY);
  if (nic_.is_software) {
    std::array<char, 256> message{};
    const int error =
        metarocedv_set_qp_option(qp, key.c_str(), value.c_str(), message.data(), message.size());
    if (error != 0) throw os::Error(error, message.data());
  } else if (key == "profile") {
    const auto ignore = [](void*, const char*, const char*) { return 0; };
    if (nic_.host.profile(value.c_str(), nullptr, ignore, nullptr) != 0) {
      throw os::Error(EINVAL, "the settings have no [profile." + value + "]");
    }
  } else if (const int error = Profile().set(key, value)) {
    throw os::Error(error,
                    error == EINVAL ? key + " cannot be " + value : nic_.port.device + " takes no " + key);
  }
  if (key == "profile") profile_name_ = value;
  options_.emplace_back(key, value);
}

// Chapter 10 gives no call for the other keys: a NIC has its own profiles (§10.2).
Connection::Profile Connection::profile_for(const ibv_gid& destination) const {
  Profile profile;
  auto apply = [&](const char* key, const char* value) {
    if (profile.set(key, value) != EOPNOTSUPP || nic_.is_software) return;
    nic_.host.warn((nic_.port.device + " ignores the setting " + key + "; use its vendor's tools").c_str());
  };
  const char* const name = profile_name_ ? profile_name_->c_str() : nullptr;
  check(nic_.host.profile(name, &destination, visit<decltype(apply)>, &apply));
  for (const auto& [key, value] : options_) profile.set(key, value);
  return profile;
}

std::vector<metaroce_shim_path> Connection::spread(const metaroce_shim_path& path) const {
  std::vector<metaroce_shim_path> planes;
  auto add = [&](const metaroce_shim_path* plane) { planes.push_back(*plane); };
  check(nic_.host.planes(&path, visit<decltype(add)>, &add));
  return planes;
}

// None if no port of the NIC has the local address.
std::optional<ibv_ah_attr> Connection::vector_of(const metaroce_shim_path& path, ibv_ah_attr given) const {
  given.grh.dgid = path.remote;
  given.grh.traffic_class = path.traffic_class != 0 ? path.traffic_class : profile_.data_dscp << 2;
  if (given.grh.hop_limit == 0) given.grh.hop_limit = 64;
  given.port_num = given.grh.sgid_index = UINT8_MAX;
  if (is_filled_with(path.local, 0)) return given;
  const auto entry = nic_.find_gid(path.local);
  if (!entry || entry->gid_index > UINT8_MAX) return std::nullopt;
  given.port_num = entry->port_num;
  given.grh.sgid_index = entry->gid_index;
  return given;
}

// Appends them in INIT. The step to RTR repeats one, which a NIC may require and must ignore (§10.8.1).
void Connection::give_planes(ibv_qp* qp, std::vector<metaroce_shim_path> paths, ibv_qp_attr& attr,
                             int& mask) {
  const auto first = std::ranges::find_if(paths, has_remote);
  if (first == paths.end()) throw os::Error(EINVAL);
  profile_ = profile_for(first->remote);
  if (paths.size() == 1 && is_pair(paths[0])) paths = spread(paths[0]);

  const ibv_ah_attr given = attr.ah_attr;
  for (const metaroce_shim_path& path : paths) {
    if (const auto plane = vector_of(path, given)) {
      attr.ah_attr = *plane;
      mask |= IBV_QP_AV;
      if (paths.size() > 1) check(ibv_modify_qp(qp, &attr, IBV_QP_AV));
    } else if (const int error = metarocedv_add_plane(qp, &path.local, &path.remote)) {
      if (error != EOPNOTSUPP) throw os::Error(error);
      nic_.host.warn((nic_.port.device + " lacks the address of a plane; mend the setting `planes`").c_str());
      throw os::Error(EINVAL);
    }
  }
}

void Connection::modify(ibv_qp* qp, ibv_qp_attr attr, int mask, const metaroce_shim_path* path) {
  const ibv_ah_attr given = attr.ah_attr = path != nullptr ? attr.ah_attr : vector;
  std::vector<metaroce_shim_path> paths = paths_;
  if (path != nullptr && !is_connected_) add_once(paths, *path);
  if (planes_in(paths) > nic_.limits.max_planes) throw os::Error(EINVAL);

  mask &= ~IBV_QP_AV;
  attr.port_num = nic_.port.number;
  // An RC program may leave anything above the 24 bits that RoCE reads, and they are the CSN's (§10.3).
  if (type == IBV_QPT_RC) {
    attr.sq_psn &= 0xffffff;
    attr.rq_psn &= 0xffffff;
  }
  const auto moves_to = [&](ibv_qp_state state) { return (mask & IBV_QP_STATE) && attr.qp_state == state; };
  if (moves_to(IBV_QPS_RTR)) give_planes(qp, paths, attr, mask);
  if (mask != 0) check(ibv_modify_qp(qp, &attr, mask));

  paths_ = std::move(paths);
  vector = given;
  is_connected_ |= moves_to(IBV_QPS_RTR);
  if (moves_to(IBV_QPS_RESET) && (qp->qp_num == number_ || tags.size() == 1)) {
    is_connected_ = false;
    paths_.clear();
    vector = {};
  }
}

}  // namespace metaroce::verbs
