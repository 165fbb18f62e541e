#include "kernel-abi/cm/kernel.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <filesystem>

#include "kernel-abi/entries.hpp"

namespace metaroce::cm {
namespace {

// Here and below by system calls, since libc's functions would lead back to us.
mode_t mode_of(const char* path) {
  struct stat status{};
  syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0);
  return status.st_mode;
}

uint64_t address_of(const void* response) { return reinterpret_cast<uintptr_t>(response); }

}  // namespace

bool has_chosen_kernel() {
  bool has_kernels = false;
  std::error_code ignored;
  for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (mode_of(open.path().c_str()) == kernel_abi::uverbs_mark) return false;
    has_kernels |= read_symlink(open.path(), ignored).native().starts_with("/dev/infiniband/uverbs");
  }
  return has_kernels;
}

Kernel::Twin Kernel::create(uint64_t uid, uint16_t port_space, uint8_t qp_type) {
  if (!channel_) {
    constexpr const char* path = "/dev/infiniband/rdma_cm";
    os::Fd opened(
        S_ISCHR(mode_of(path)) ? syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1);
    if (!opened && errno == EMFILE) kernel_abi::fail();
    if (opened) watch_(opened.get());
    channel_ = std::move(opened);
  }
  rdma_ucm_create_id_resp response{};
  const rdma_ucm_create_id command{uid, address_of(&response), port_space, qp_type};
  return write(RDMA_USER_CM_CMD_CREATE_ID, command, sizeof response) == 0 ? adopt(response.id) : nullptr;
}

Kernel::Twin Kernel::adopt(uint32_t handle) {
  return {new uint32_t(handle), [this](const uint32_t* held) {
            rdma_ucm_destroy_id_resp response{};
            write(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{address_of(&response), *held},
                  sizeof response);
            delete held;
          }};
}

std::optional<rdma_ucm_event_resp> Kernel::next_event() {
  if (!channel_) return std::nullopt;
  rdma_ucm_event_resp event{};
  const int error = write(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{address_of(&event)}, sizeof event);
  if (error == 0) return event;
  // The kernel serves no process that has changed its user, and its events would wake us for ever.
  if (error == EACCES) channel_.emplace();
  return std::nullopt;
}

int Kernel::write(kernel_abi::Bytes bytes) {
  if (!*channel_) return ENODEV;
  return syscall(SYS_write, channel_->get(), bytes.data(), bytes.size()) < 0 ? errno : 0;
}

}  // namespace metaroce::cm
