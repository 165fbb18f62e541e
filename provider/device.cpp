#include "provider/device.hpp"

#include <array>

#include "provider/ah.hpp"
#include "provider/context.hpp"
#include "provider/cq.hpp"
#include "provider/mr.hpp"
#include "provider/mw.hpp"
#include "provider/pd.hpp"
#include "provider/qp.hpp"
#include "provider/release.hpp"
#include "provider/srq.hpp"

namespace metaroce::provider {
namespace {

verbs_context* alloc_context(ibv_device* device, int command_fd, void*) {
  verbs_context* context = open_context(device, command_fd);
  if (!context) return nullptr;
  verbs_context_ops ops{};
  for (auto add : {add_context_verbs, add_pd_verbs, add_mr_verbs, add_mw_verbs, add_ah_verbs, add_cq_verbs,
                   add_srq_verbs, add_qp_verbs}) {
    add(ops);
  }
  verbs_set_ops(context, &ops);
  return context;
}

constexpr std::array<verbs_match_ent, 2> names{
    {{.modalias = "rdma_device:Nmetaroce_?*", .kind = verbs_match_modalias}}};

constexpr verbs_device_ops driver{
    .name = "metaroce",
    .match_min_abi_version = 0,
    .match_max_abi_version = UINT32_MAX,
    .match_table = names.data(),
    .alloc_context = alloc_context,
    .alloc_device = [](verbs_sysfs_dev*) { return new (std::nothrow) verbs_device{}; },
    .uninit_device = [](verbs_device* device) { delete device; },
};

// Releases that share a private ABI's number still differ in their structures.
[[gnu::constructor]] void register_driver() {
  if (loaded_release().value_or(METAROCE_RDMA_CORE) == METAROCE_RDMA_CORE) {
    verbs_register_driver(&driver);
  } else {
    report_wrong_release();
  }
}

}  // namespace

bool is_ours(const ibv_device* device) {
  return reinterpret_cast<const verbs_device*>(device)->ops == &driver;
}

}  // namespace metaroce::provider
