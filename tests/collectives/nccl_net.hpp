// NCCL's own verbs transport, taken out of a released libnccl.so.2 and used on host memory with no GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace metaroce::test {

// NCCL's plugin interface: the start of its properties, and its table, alike in versions 11 and 12.
struct NcclProperties {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int memory_kinds;
  int registration_is_global;
  int forces_flush;
  int speed_mbps;
  std::byte rest[512];
};

struct NcclTable {
  const char* name;
  int (*init)(void** context, uint64_t communicator, int* traffic_class, void* logger, void* profiler);
  int (*devices)(int* count);
  int (*properties)(int device, NcclProperties*);
  int (*listen)(void* context, int device, void* handle, void** listener);
  int (*connect)(void* context, int device, void* handle, void** sender, void** offload);
  int (*accept)(void* listener, void** receiver, void** offload);
  int (*register_memory)(void* end, void* data, size_t size, int kind, void** region);
  int (*register_dmabuf)(void* end, void* data, size_t size, int kind, uint64_t offset, int fd,
                         void** region);
  int (*deregister)(void* end, void* region);
  int (*send)(void* sender, void* data, size_t size, int tag, void* region, void* profile, void** request);
  int (*receive)(void* receiver, int count, void** data, size_t* sizes, int* tags, void** regions,
                 void** profiles, void** request);
  int (*flush)(void* receiver, int count, void** data, int* sizes, void** regions, void** request);
  int (*test)(void* request, int* done, int* sizes);
  int (*close_sender)(void* sender);
  int (*close_receiver)(void* receiver);
  int (*close_listener)(void* listener);
};

inline constexpr int host_memory = 1;
inline constexpr int gpu_memory = 2;

using Bytes = std::span<std::byte>;

// One rank's place in a ring, on the first device. Every call throws if NCCL fails.
class NcclRing {
 public:
  // `offset` is the value of the library's local symbol ncclNetIb. The ranks meet in `folder`.
  NcclRing(const char* library, uintptr_t offset, const std::filesystem::path& folder, int rank, int ranks);
  void close();

  using Region = std::shared_ptr<void>;  // NCCL shares a device's regions among its connections.
  Region register_memory(Bytes memory, int kind = host_memory) const;

  // To the next rank. Waits until that has posted the receive, and returns a request.
  void* send(Bytes data, const Region& region, int tag = 0) const;
  // From the rank before. A buffer's tag is its place in the group.
  void* receive(const std::vector<Bytes>& group, const Region& region) const;
  // Returns whether NCCL saw a need.
  bool flush(const std::vector<Bytes>& group, const Region& region) const;
  // Returns the sizes that were moved.
  std::vector<int> wait(void* request, size_t group_size = 1) const;

  const NcclTable& net;
  NcclProperties properties{};
  void* sender = nullptr;
  void* receiver = nullptr;
};

}  // namespace metaroce::test
