// The copies of libibverbs in this process. Each may be of another release, with a private ABI of its own.
#pragma once

#include <string>

#include "provider/private_abi.hpp"

namespace metaroce::provider {

// Where a release has what we need. `since` is the first release with this layout.
struct Layout {
  int since;
  int number;           // In the names of the private symbols, and of the provider's file.
  size_t context_head;  // The bytes of verbs_context before its ibv_context.
};

// One copy. It is also the driver that we register there, so each device leads back to it.
class Libibverbs : public verbs_device_ops {
 public:
  static const Libibverbs& of(const ibv_device* device) {
    return *static_cast<const Libibverbs*>(reinterpret_cast<const verbs_device*>(device)->ops);
  }

  // Registers `driver` with the copy in `file`, once. For a release that we do not know, it prints why not.
  static void serve(const std::string& file, const verbs_device_ops& driver);

  // `size` zeroed bytes that start with the context. Closes the descriptor on failure.
  ibv_context* new_context(ibv_device* device, int command_fd, size_t size) const;
  // Closes the context's `cmd_fd` and `async_fd`.
  void delete_context(ibv_context* context) const;
  // The context as this release's verbs_context, whose size our header may not know.
  verbs_context* whole(ibv_context* context) const;
  // Takes over the entries that are not null.
  void set_ops(ibv_context* context, const verbs_context_ops& ops) const;

  // After this, ibv_qp_to_qp_ex accepts the QP.
  void mark_extended(verbs_qp& qp) const;
  // The bytes that are sure to be in the structure that it passes to `query_port`.
  size_t port_attr_size() const;

  decltype(&ibv_get_device_guid) get_device_guid = nullptr;
  decltype(&ibv_query_gid) query_gid = nullptr;

 private:
  bool bind(void* handle, const Layout& layout);
  bool has_our_layout() const;
  bool find_qp_mask(decltype(&ibv_qp_to_qp_ex) qp_to_qp_ex);

  Layout layout_{};
  size_t qp_mask_offset_ = 0;
  void (*register_driver_)(const verbs_device_ops*) = nullptr;
  void* (*alloc_context_)(ibv_device*, int command_fd, size_t size, size_t offset, uint32_t driver) = nullptr;
  void (*set_ops_)(verbs_context*, const void* table) = nullptr;
  void (*uninit_context_)(verbs_context*) = nullptr;

  const void* handle_ = nullptr;
  const Libibverbs* next_ = nullptr;  // The copy that we met before this one.
};

}  // namespace metaroce::provider
