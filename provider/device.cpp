#include "provider/device.hpp"

#include <array>

#include "provider/ah.hpp"
#include "provider/context.hpp"
#include "provider/cq.hpp"
#include "provider/mr.hpp"
#include "provider/mw.hpp"
#include "provider/pd.hpp"
#include "provider/qp.hpp"
#include "provider/reachable.hpp"
#include "provider/srq.hpp"
#include "provider/unsupported.hpp"
#include "transport/os/loaded_libraries.hpp"
#include "transport/os/preload.hpp"

namespace metaroce::provider {
namespace {

verbs_context* alloc_context(ibv_device* device, int command_fd, void*) {
  ibv_context* context = open_context(device, command_fd);
  if (!context) return nullptr;
  verbs_context_ops ops{};
  for (auto add : {add_context_verbs, add_pd_verbs, add_mr_verbs, add_mw_verbs, add_ah_verbs, add_cq_verbs,
                   add_srq_verbs, add_qp_verbs, add_unsupported_verbs}) {
    add(ops);
  }
  const Libibverbs& library = Libibverbs::of(device);
  library.set_ops(context, ops);
  return library.whole(context);
}

constexpr std::array<verbs_match_ent, 3> names{
    {{.modalias = "rdma_device:Nmetaroce_?*", .kind = verbs_match_modalias},
     {.modalias = "rdma_device:Nmroce?*", .kind = verbs_match_modalias}}};

verbs_device* alloc_device(verbs_sysfs_dev*) {
  auto* const device = new (std::nothrow) verbs_device{};
  keep_reachable(device);
  return device;
}

void free_device(verbs_device* device) {
  let_go(device);
  delete device;
}

constexpr verbs_device_ops driver{
    .name = "metaroce",
    .match_min_abi_version = 0,
    .match_max_abi_version = UINT32_MAX,
    .match_table = names.data(),
    .alloc_context = alloc_context,
    .alloc_device = alloc_device,
    .uninit_device = free_device,
};

int register_driver() {
  for (const std::string& file : os::loaded_libraries("libibverbs")) Libibverbs::serve(file, driver);
  return 0;
}

// A copy of libibverbs that comes later finds us loaded already, so the preload tells us of it.
[[gnu::constructor]] void start() {
  entry<register_driver>();
  if (&metaroce_preload != nullptr) metaroce_preload.before_device_list = [] { entry<register_driver>(); };
}

}  // namespace

bool is_ours(const ibv_device* device) {
  return reinterpret_cast<const verbs_device*>(device)->ops->alloc_context == alloc_context;
}

}  // namespace metaroce::provider
