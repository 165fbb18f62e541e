#include "provider/libibverbs.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <numeric>
#include <vector>

#include "provider/callbacks.hpp"
#include "provider/reachable.hpp"

namespace metaroce::provider {
namespace {

constexpr int oldest = 39, newest = 65;
constexpr size_t word = sizeof(void*);

// verbs_context grows at its front, where release 39 has `query_port`.
constexpr size_t head_with(size_t new_entries) {
  return offsetof(verbs_context, context) - offsetof(verbs_context, query_port) + new_entries * word;
}

constexpr std::array<Layout, 6> layouts{{{oldest, 34, head_with(0)},
                                         {57, 57, head_with(0)},
                                         {59, 59, head_with(3)},
                                         {62, 59, head_with(4)},
                                         {64, 64, head_with(6)},
                                         {65, 65, head_with(6)}}};

struct Addition {
  size_t offset;
  int since;
};

constexpr std::array<Addition, 17> additions{{
    {offsetof(verbs_context_ops, alloc_dmah), 59},
    {offsetof(verbs_context_ops, dealloc_dmah), 59},
    {offsetof(verbs_context_ops, reg_mr_ex), 59},
    {offsetof(verbs_context_ops, dm_export_dmabuf_fd), 62},
    {offsetof(verbs_context_ops, query_port_speed), 62},
    {offsetof(verbs_context_ops, alloc_buf), 64},
    {offsetof(verbs_context_ops, free_buf), 64},
    {offsetof(verbs_context_ops, create_comp_cntr), 65},
    {offsetof(verbs_context_ops, destroy_comp_cntr), 65},
    {offsetof(verbs_context_ops, inc_comp_cntr), 65},
    {offsetof(verbs_context_ops, inc_err_comp_cntr), 65},
    {offsetof(verbs_context_ops, qp_attach_comp_cntr), 65},
    {offsetof(verbs_context_ops, query_comp_cntr_caps), 65},
    {offsetof(verbs_context_ops, read_comp_cntr), 65},
    {offsetof(verbs_context_ops, read_err_comp_cntr), 65},
    {offsetof(verbs_context_ops, set_comp_cntr), 65},
    {offsetof(verbs_context_ops, set_err_comp_cntr), 65},
}};

using Entries = std::array<uintptr_t, sizeof(verbs_context_ops) / word>;
// More than any table or context takes, also that of a release which we are about to refuse.
using Room = std::array<uintptr_t, 512>;

Room table_for(const Layout& layout, const Entries& entries) {
  Room table{};
  size_t length = 0;
  for (size_t index = 0; index < entries.size(); ++index) {
    const auto added = std::ranges::find(additions, index * word, &Addition::offset);
    if (added == additions.end() || added->since <= layout.since) table.at(length++) = entries.at(index);
  }
  return table;
}

// The real file is libibverbs.so.1.<public ABI>.<release>.<patch>. A copy that a container tool made may
// have only the short name, and then its layout must speak for it.
bool may_be_known(const std::string& name) {
  const size_t version = name.rfind(".so.1.");
  int release = 0;
  if (version == std::string::npos || std::sscanf(&name[version], ".so.1.%*d.%d", &release) != 1) return true;
  return release >= oldest && release <= newest;
}

template <typename Function>
bool find(void* handle, const std::string& name, const std::string& version, Function& function) {
  function = reinterpret_cast<Function>(dlvsym(handle, name.c_str(), version.c_str()));
  return function != nullptr;
}

}  // namespace

void Libibverbs::serve(const std::string& file, const verbs_device_ops& driver) {
  // No lock: we are called with the dynamic loader's held, and also without.
  static constinit std::atomic<const Libibverbs*> met{nullptr};
  // Never closed, since we keep its addresses.
  void* const handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return;
  auto made = std::make_unique<Libibverbs>();
  made->handle_ = handle;
  do {
    made->next_ = met;
    for (const Libibverbs* each = made->next_; each; each = each->next_) {
      if (each->handle_ == handle) return;
    }
  } while (!met.compare_exchange_strong(made->next_, made.get()));

  Libibverbs& library = *made.release();
  static_cast<verbs_device_ops&>(library) = driver;
  std::error_code ignored;
  const std::filesystem::path real = std::filesystem::weakly_canonical(file, ignored);
  if (may_be_known(real.filename()) &&
      std::ranges::any_of(layouts, [&](const Layout& each) { return library.bind(handle, each); })) {
    library.register_driver_(&library);
  } else {
    warn((real.string() + " is not a libibverbs of rdma-core " + std::to_string(oldest) + " to " +
          std::to_string(newest) + ", so it has no MetaRoCE device; give the program one that is")
             .c_str());
  }
}

bool Libibverbs::bind(void* handle, const Layout& layout) {
  layout_ = layout;
  const std::string number = std::to_string(layout.number), version = "IBVERBS_PRIVATE_" + number;
  decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex = nullptr;
  return find(handle, "verbs_register_driver_" + number, version, register_driver_) &&
         find(handle, "_verbs_init_and_alloc_context", version, alloc_context_) &&
         find(handle, "verbs_set_ops", version, set_ops_) &&
         find(handle, "verbs_uninit_context", version, uninit_context_) &&
         find(handle, "ibv_get_device_guid", "IBVERBS_1.1", get_device_guid) &&
         find(handle, "ibv_query_gid", "IBVERBS_1.1", query_gid) &&
         find(handle, "ibv_qp_to_qp_ex", "IBVERBS_1.6", qp_to_qp_ex) && has_our_layout() &&
         find_qp_mask(qp_to_qp_ex);
}

// The number does not give the layout, and vendors patch theirs. So we have the library copy a table of
// marks to a scratch context, and see that those from its start, middle and end come out in their places.
bool Libibverbs::has_our_layout() const {
  Entries marks{};
  std::iota(marks.begin(), marks.end(), 1);
  Room private_part{}, scratch{};
  scratch.fill(reinterpret_cast<uintptr_t>(&private_part));  // One of these is `priv`.
  set_ops_(reinterpret_cast<verbs_context*>(&scratch), table_for(layout_, marks).data());
  const auto arrived = [&](size_t in_table, size_t in_context) {
    return scratch.at((layout_.context_head + offsetof(ibv_context, ops) + in_context) / word) ==
           marks.at(in_table / word);
  };
  return arrived(offsetof(verbs_context_ops, alloc_mw), offsetof(ibv_context_ops, alloc_mw)) &&
         arrived(offsetof(verbs_context_ops, poll_cq), offsetof(ibv_context_ops, poll_cq)) &&
         arrived(offsetof(verbs_context_ops, resize_cq), offsetof(ibv_context_ops, _compat_resize_cq));
}

// The mask follows ibv_qp_ex, which has grown under one layout. We try each place.
bool Libibverbs::find_qp_mask(decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex) {
  std::vector<verbs_qp> qp(2);  // The second is for a release that looks past the first.
  for (qp_mask_offset_ = offsetof(ibv_qp_ex, wr_abort) + word; qp_mask_offset_ < sizeof(verbs_qp);
       qp_mask_offset_ += word) {
    mark_extended(qp[0]);
    if (qp_to_qp_ex(&qp[0].qp.qp_base)) return true;
  }
  return false;
}

ibv_context* Libibverbs::new_context(ibv_device* device, int command_fd, size_t size) const {
  auto* start = static_cast<char*>(alloc_context_(device, command_fd, layout_.context_head + size, 0, 0));
  keep_reachable(start);
  return start ? reinterpret_cast<ibv_context*>(start + layout_.context_head) : nullptr;
}

void Libibverbs::delete_context(ibv_context* context) const {
  uninit_context_(whole(context));
  let_go(whole(context));
  std::free(whole(context));
}

verbs_context* Libibverbs::whole(ibv_context* context) const {
  return reinterpret_cast<verbs_context*>(reinterpret_cast<char*>(context) - layout_.context_head);
}

void Libibverbs::set_ops(ibv_context* context, const verbs_context_ops& ops) const {
  set_ops_(whole(context), table_for(layout_, std::bit_cast<Entries>(ops)).data());
}

void Libibverbs::mark_extended(verbs_qp& qp) const {
  std::memcpy(reinterpret_cast<char*>(&qp) + qp_mask_offset_, &verbs_qp_extended, sizeof verbs_qp_extended);
}

// `active_speed_ex` came during the oldest layout.
size_t Libibverbs::port_attr_size() const {
  return layout_.since > oldest ? sizeof(ibv_port_attr)
                                : offsetof(ibv_port_attr, port_cap_flags2) + sizeof(uint16_t);
}

}  // namespace metaroce::provider
