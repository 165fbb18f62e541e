#include "provider/ah.hpp"

#include <algorithm>

#include "provider/pd.hpp"

namespace metaroce::provider {
namespace {

struct Ah : metaroce_shim_ah {
  Use quota, pd_use;
};

bool filled_with(const ibv_gid& gid, uint8_t value) { return std::ranges::count(gid.raw, value) == 16; }

bool is_ipv4(const ibv_gid& gid) {
  constexpr uint8_t mapped[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(std::begin(mapped), std::end(mapped), gid.raw);
}

bool is_multicast(const ibv_gid& gid) { return is_ipv4(gid) ? gid.raw[12] >> 4 == 0xe : gid.raw[0] == 0xff; }

bool joins_remote_pool(const metaroce_shim_path& path) { return filled_with(path.local, 0); }
bool joins_local_pool(const metaroce_shim_path& path) { return filled_with(path.remote, 0xff); }

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* vector) {
  Context& context = own_context_of(pd->context);
  auto ah = std::make_unique<Ah>();
  ah->path = path_of(pd->context, *vector);
  require(!joins_local_pool(ah->path) && !joins_remote_pool(ah->path),
          "it needs both a local and a remote GID");
  ah->quota = Use(context.ahs, context.limits.device.max_ah);
  ah->pd_use = Use(pd_of(pd).users);
  return &ah.release()->base;
}

int destroy_ah(ibv_ah* ah) {
  delete static_cast<Ah*>(reinterpret_cast<metaroce_shim_ah*>(ah));
  return 0;
}

}  // namespace

metaroce_shim_path path_between(const ibv_gid& local, const ibv_gid& remote) {
  const metaroce_shim_path path{local, remote, 0};
  if (joins_local_pool(path)) {
    require(!joins_remote_pool(path), "it has neither a local nor a remote GID");
  } else {
    require(!filled_with(remote, 0), "dgid is all zeros");
    require(!is_multicast(remote), EOPNOTSUPP, "dgid is a multicast address");
    require(joins_remote_pool(path) || is_ipv4(local) == is_ipv4(remote),
            "one of dgid and the GID at sgid_index is IPv4, and the other IPv6");
  }
  return path;
}

metaroce_shim_path path_of(ibv_context* context, const ibv_ah_attr& vector) {
  require(vector.is_global, "is_global must be 1: Ethernet has GIDs, and no LIDs");
  ibv_gid local{};
  if (vector.port_num != UINT8_MAX || vector.grh.sgid_index != UINT8_MAX) {
    require(vector.port_num == only_port && vector.grh.sgid_index < GidTable::length,
            "port_num must be 1, and sgid_index under %d", GidTable::length);
    local = context_of(context).gids.at(context, vector.grh.sgid_index);
    require(!filled_with(local, 0), "the port has no GID at sgid_index %u", vector.grh.sgid_index);
  }
  metaroce_shim_path path = path_between(local, vector.grh.dgid);
  path.traffic_class = vector.grh.traffic_class;
  return path;
}

void add_ah_verbs(verbs_context_ops& ops) {
  ops.create_ah = entry<create_ah, "ibv_create_ah">;
  ops.destroy_ah = destroy_ah;
}

}  // namespace metaroce::provider
