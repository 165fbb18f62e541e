#include "provider/mr.hpp"

#include "provider/pd.hpp"

namespace metaroce::provider {
namespace {

struct Mr : verbs_mr {
  void take(const metaroce_shim_keys& keys) {
    mr.lkey = keys.lkey;
    mr.rkey = keys.rkey;
  }

  Use quota, pd_use;
  metaroce_shim_region region;
};

void check_region(const Context& context, const metaroce_shim_region& region) {
  constexpr unsigned changes_memory = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  constexpr unsigned known = changes_memory | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                             IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                             IBV_ACCESS_RELAXED_ORDERING;
  require((region.access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP, "on-demand paging is not supported");
  require((region.access & ~known) == 0, "access flags %#x are unknown", region.access & ~known);
  require(!(region.access & changes_memory) || (region.access & IBV_ACCESS_LOCAL_WRITE),
          "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too");
  require(region.length <= context.limits.device.max_mr_size, "%zu bytes are more than a region can have",
          region.length);
  require(region.length <= UINTPTR_MAX - reinterpret_cast<uintptr_t>(region.address),
          "the range wraps round");
  require(region.length == 0 || region.length - 1 <= UINT64_MAX - region.iova,
          "the range from iova wraps round");
}

// Of the flags that a device may ignore, we know one.
unsigned without_ignored(unsigned access) {
  return access & (~unsigned{IBV_ACCESS_OPTIONAL_RANGE} | IBV_ACCESS_RELAXED_ORDERING);
}

uint64_t first_address(uint64_t iova, unsigned access) { return access & IBV_ACCESS_ZERO_BASED ? 0 : iova; }

// `enter` gives the region to the back end.
template <typename Enter>
Mr* make_mr(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access, Enter enter) {
  Context& context = own_context_of(pd->context);
  auto mr = std::make_unique<Mr>();
  mr->region = {sizeof mr->region,          without_ignored(access), nic_pd_of(pd), address, length,
                first_address(iova, access)};
  check_region(context, mr->region);
  mr->quota = Use(context.mrs, context.limits.device.max_mr);
  mr->pd_use = Use(pd_of(pd).users);
  metaroce_shim_keys keys{};
  check(enter(&mr->region, &keys));
  mr->take(keys);
  return mr.release();
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, size_t length, uint64_t iova, int access) {
  return &make_mr(pd, address, length, iova, access, context_of(pd->context).shim.register_region)->mr;
}

ibv_mr* reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  const auto enter = context_of(pd->context).shim.register_dmabuf;
  require(enter, EOPNOTSUPP, "the device takes no dma-buf");
  Mr* mr = make_mr(pd, nullptr, length, iova, access,
                   [&](const metaroce_shim_region* region, metaroce_shim_keys* keys) {
                     return enter(region, fd, offset, keys);
                   });
  mr->type = verbs_mr_dmabuf;
  return &mr->mr;
}

ibv_mr* reg_mr_ex(ibv_pd* pd, verbs_mr_init_attr* attr) {
  using Attr = verbs_mr_init_attr;
  if (attr->comp_mask == (Attr::has_fd | Attr::has_fd_offset | Attr::has_iova)) {
    return reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova, attr->fd, attr->access);
  }
  require((attr->comp_mask & ~(Attr::has_addr | Attr::has_iova)) == 0, EOPNOTSUPP,
          "comp_mask is not supported");
  require(attr->comp_mask & Attr::has_addr, "it has no address");
  const bool has_iova = attr->comp_mask & Attr::has_iova;
  return reg_mr(pd, attr->addr, attr->length, has_iova ? attr->iova : reinterpret_cast<uintptr_t>(attr->addr),
                attr->access);
}

int rereg_mr(verbs_mr* verbs, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  Mr& mr = *static_cast<Mr*>(verbs);
  const Context& context = context_of(mr.mr.context);
  metaroce_shim_region region = mr.region;
  if (flags & IBV_REREG_MR_CHANGE_PD) {
    require(pd && pd->context == mr.mr.context, "the PD is missing, or is of another context");
    region.pd = nic_pd_of(pd);
  }
  if (flags & IBV_REREG_MR_CHANGE_ACCESS) region.access = without_ignored(access);
  if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
    region.address = address;
    region.length = length;
    region.iova = reinterpret_cast<uintptr_t>(address);
  }
  region.iova = first_address(region.iova, region.access);
  check_region(context, region);
  metaroce_shim_keys keys{mr.mr.lkey, mr.mr.rkey};
  check(if_offered(context.shim.reregister_region, &region, &keys));
  mr.take(keys);
  mr.region = region;
  if (flags & IBV_REREG_MR_CHANGE_PD) mr.pd_use = Use(pd_of(pd).users);
  return 0;
}

int dereg_mr(verbs_mr* verbs) {
  const Mr* mr = static_cast<Mr*>(verbs);
  check(context_of(mr->mr.context).shim.free_region(mr->region.pd, mr->mr.lkey));
  delete mr;
  return 0;
}

}  // namespace

void add_mr_verbs(verbs_context_ops& ops) {
  ops.reg_mr = entry<reg_mr, "ibv_reg_mr">;
  ops.reg_dmabuf_mr = entry<reg_dmabuf_mr, "ibv_reg_dmabuf_mr">;
  ops.reg_mr_ex = entry<reg_mr_ex, "ibv_reg_mr_ex">;
  ops.rereg_mr = entry<rereg_mr, "ibv_rereg_mr">;
  ops.dereg_mr = entry<dereg_mr, "ibv_dereg_mr">;
}

}  // namespace metaroce::provider
