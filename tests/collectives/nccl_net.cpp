#include "tests/collectives/nccl_net.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "tests/collectives/meeting.hpp"

namespace metaroce::test {
namespace {

using Handle = std::array<char, 128>;

void succeed(int result, const std::string& call) {
  if (result != 0) throw std::runtime_error(call + " gave NCCL's error " + std::to_string(result));
}

const NcclTable& load(const char* path, uintptr_t offset) {
  void* const library = dlopen(path, RTLD_NOW);
  link_map* map = nullptr;
  if (!library || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    throw std::runtime_error(dlerror());
  }
  const auto& table = *reinterpret_cast<const NcclTable*>(map->l_addr + offset);
  if (std::string(table.name) != "IB") throw std::runtime_error("that is not NCCL's verbs transport");
  return table;
}

// A group of buffers, as NCCL takes it.
template <typename Size>
struct Columns {
  Columns(const std::vector<Bytes>& group, void* region) : regions(group.size(), region) {
    for (const Bytes buffer : group) {
      data.push_back(buffer.data());
      sizes.push_back(buffer.size());
    }
  }

  std::vector<void*> data, regions;
  std::vector<Size> sizes;
};

}  // namespace

NcclRing::NcclRing(const char* library, uintptr_t offset, const std::filesystem::path& folder, int rank,
                   int ranks)
    : net(load(library, offset)) {
  void* context = nullptr;
  int traffic_class = -1;
  int devices = 0;
  succeed(net.init(&context, 0, &traffic_class, nullptr, nullptr), "init");
  succeed(net.devices(&devices), "devices");
  if (devices == 0) throw std::runtime_error("NCCL found no device");
  succeed(net.properties(0, &properties), "getProperties");

  Handle handle{};
  void* listener = nullptr;
  succeed(net.listen(context, 0, handle.data(), &listener), "listen");
  publish(folder / std::to_string(rank), handle);
  handle = await<Handle>(folder / std::to_string((rank + 1) % ranks));
  while (!sender || !receiver) {
    void* offload = nullptr;
    if (!sender) succeed(net.connect(context, 0, handle.data(), &sender, &offload), "connect");
    if (!receiver) succeed(net.accept(listener, &receiver, &offload), "accept");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  succeed(net.close_listener(listener), "closeListen");
}

void NcclRing::close() {
  succeed(net.close_sender(std::exchange(sender, nullptr)), "closeSend");
  succeed(net.close_receiver(std::exchange(receiver, nullptr)), "closeRecv");
}

NcclRing::Region NcclRing::register_memory(Bytes memory, int kind) const {
  void* region = nullptr;
  succeed(net.register_memory(sender, memory.data(), memory.size(), kind, &region), "regMr");
  // A region that stays makes `close` fail.
  return {region, [this](void* made) { net.deregister(sender, made); }};
}

void* NcclRing::send(Bytes data, const Region& region, int tag) const {
  for (void* request = nullptr;; std::this_thread::yield()) {
    succeed(net.send(sender, data.data(), data.size(), tag, region.get(), nullptr, &request), "isend");
    if (request) return request;
  }
}

void* NcclRing::receive(const std::vector<Bytes>& group, const Region& region) const {
  Columns<size_t> columns(group, region.get());
  std::vector<int> tags(group.size());
  std::iota(tags.begin(), tags.end(), 0);
  std::vector<void*> profiles(group.size());
  void* request = nullptr;
  while (!request) {
    succeed(net.receive(receiver, static_cast<int>(group.size()), columns.data.data(), columns.sizes.data(),
                        tags.data(), columns.regions.data(), profiles.data(), &request),
            "irecv");
  }
  return request;
}

bool NcclRing::flush(const std::vector<Bytes>& group, const Region& region) const {
  Columns<int> columns(group, region.get());
  void* request = nullptr;
  succeed(net.flush(receiver, static_cast<int>(group.size()), columns.data.data(), columns.sizes.data(),
                    columns.regions.data(), &request),
          "iflush");
  if (request) wait(request, group.size());
  return request != nullptr;
}

std::vector<int> NcclRing::wait(void* request, size_t group_size) const {
  std::vector<int> sizes(group_size);
  for (int done = 0;; std::this_thread::yield()) {
    succeed(net.test(request, &done, sizes.data()), "test");
    if (done) return sizes;
  }
}

}  // namespace metaroce::test
