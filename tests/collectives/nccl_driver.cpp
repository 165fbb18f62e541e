// usage: nccl-driver LIBRARY OFFSET FOLDER RANK RANKS (transfers LARGEST | JOB...)
// With `transfers`, each rank sends messages of up to LARGEST bytes to the next, and prints a line of JSON.
// A job is an all-reduce of tools/bench/collectives/exercise.hpp.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "tests/collectives/nccl_net.hpp"
#include "tools/bench/collectives/exercise.hpp"

namespace {

using namespace metaroce::collectives;
using namespace metaroce::test;

constexpr size_t largest_group = 8;
constexpr size_t slack = 64;  // A receive is this much larger than its message.
constexpr std::byte untouched{0xA5};

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

class Transfers {
 public:
  Transfers(const NcclRing& ring, int rank, int ranks)
      : ring_(ring), rank_(rank), sender_((rank + ranks - 1) % ranks) {}

  // Each inner list is the sizes of one grouped receive. All are in flight at once.
  void run(const std::vector<std::vector<size_t>>& groups) {
    size_t total = 0;
    for (const auto& sizes : groups) {
      for (const size_t size : sizes) total += size + slack;
    }
    ++round_;
    std::vector<std::byte> out(total), in(total, untouched);
    for (size_t i = 0; i < total; ++i) out[i] = byte_at(rank_, i);
    const auto out_region = ring_.register_memory(out);
    const auto in_region = ring_.register_memory(in);

    std::vector<std::vector<Bytes>> buffers;
    std::vector<void*> receives, sends;
    for (size_t offset = 0; const auto& sizes : groups) {
      buffers.emplace_back();
      for (const size_t size : sizes) {
        buffers.back().push_back(Bytes(in).subspan(offset, size + slack));
        offset += size + slack;
      }
      receives.push_back(ring_.receive(buffers.back(), in_region));
    }
    for (const auto& group : buffers) {
      // Backwards, so that only the tag can pair a message with its buffer.
      for (int tag = static_cast<int>(group.size()); tag-- > 0;) {
        const Bytes message = Bytes(out).subspan(group[tag].data() - in.data(), group[tag].size() - slack);
        sends.push_back(ring_.send(message, out_region, tag));
      }
    }
    for (size_t i = 0; i < groups.size(); ++i) {
      const std::vector<int> sizes = ring_.wait(receives[i], groups[i].size());
      require(std::equal(sizes.begin(), sizes.end(), groups[i].begin()), "a receive reported a wrong size");
      // Before the flush, since the completion alone must imply the data.
      for (const Bytes buffer : buffers[i]) check(buffer, buffer.data() - in.data());
      flushes += ring_.flush(buffers[i], in_region);
    }
    for (void* const request : sends) bytes += ring_.wait(request).front();
  }

  size_t bytes = 0;
  size_t flushes = 0;

 private:
  std::byte byte_at(int rank, size_t offset) const { return std::byte(pattern(rank, round_, offset) >> 8); }

  void check(Bytes buffer, size_t offset) const {
    const size_t size = buffer.size() - slack;
    for (size_t i = 0; i < buffer.size(); ++i) {
      if (buffer[i] == (i < size ? byte_at(sender_, offset + i) : untouched)) continue;
      throw std::runtime_error("byte " + std::to_string(i) + " of " + std::to_string(size) + " is wrong");
    }
  }

  const NcclRing& ring_;
  int rank_, sender_;
  uint32_t round_ = 0;
};

// To the CPU, memory from cudaMalloc is a range of addresses with no access.
bool takes_gpu_memory(const NcclRing& ring) {
  constexpr size_t size = 2 << 20;
  void* const memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "mmap failed");
  void* region = nullptr;
  return ring.net.register_memory(ring.sender, memory, size, gpu_memory, &region) == 0;
}

void transfer(const NcclRing& ring, int rank, int ranks, size_t largest) {
  require(!takes_gpu_memory(ring), "GPU memory was registered");
  Transfers transfers(ring, rank, ranks);
  const std::vector<size_t> edges{0, 1, 3, 64, 127, 128, 129, 4095, 4096, 4097, 8192, 8193, 65537};
  for (const size_t size : edges) transfers.run({{size}});
  for (size_t size = largest; size > edges.back(); size /= 8) transfers.run({{size}});
  // Enough for NCCL's ring of 256 requests to wrap, and its unsignalled writes to need reaping.
  for (size_t round = 0, next = 0; round < 40; ++round) {
    std::vector<std::vector<size_t>> groups(largest_group);
    for (size_t i = 0; i < groups.size(); ++i) {
      while (groups[i].size() <= i) groups[i].push_back(edges[next++ % edges.size()]);
    }
    transfers.run(groups);
  }
  const NcclProperties& device = ring.properties;
  std::printf(
      "{\"device\": \"%s\", \"pci\": \"%s\", \"mbps\": %d, \"memory_kinds\": %d, \"bytes\": %zu, "
      "\"flushes\": %zu}\n",
      device.name, device.pci_path, device.speed_mbps, device.memory_kinds, transfers.bytes,
      transfers.flushes);
}

// Each chunk goes once round the ring to gather its sum, and once more to spread it.
Collective ring_allreduce(const NcclRing& ring, int rank, int ranks, Words data) {
  const auto inbox = std::make_shared<std::vector<uint32_t>>(data.size() / ranks + 1);
  const auto data_region = ring.register_memory(std::as_writable_bytes(data));
  const auto inbox_region = ring.register_memory(std::as_writable_bytes(Words(*inbox)));
  return [=, &ring] {
    const auto chunk = [&](int step) {
      const size_t index = (rank + 2 * ranks - step) % ranks;
      const size_t first = data.size() * index / ranks;
      return data.subspan(first, data.size() * (index + 1) / ranks - first);
    };
    for (int step = 0; step < 2 * (ranks - 1); ++step) {
      const Words into = chunk(step + 1);
      void* const receiving = ring.receive({std::as_writable_bytes(Words(*inbox))}, inbox_region);
      void* const sending = ring.send(std::as_writable_bytes(chunk(step)), data_region);
      ring.wait(receiving);
      for (size_t i = 0; i < into.size(); ++i) into[i] = (*inbox)[i] + (step < ranks - 1 ? into[i] : 0);
      ring.wait(sending);
    }
  };
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc > 6, "usage: nccl-driver LIBRARY OFFSET FOLDER RANK RANKS (transfers LARGEST | JOB...)");
  const int rank = std::stoi(argv[4]);
  const int ranks = std::stoi(argv[5]);
  NcclRing ring(argv[1], std::stoull(argv[2], nullptr, 16), argv[3], rank, ranks);
  if (argc == 8 && std::string(argv[6]) == "transfers") {
    transfer(ring, rank, ranks, std::stoull(argv[7]));
  } else {
    const auto prepare = [&](Operation operation, Words /*in*/, Words out) {
      require(operation == Operation::allreduce, "only all-reduce is built");
      return ring_allreduce(ring, rank, ranks, out);
    };
    exercise({rank, ranks, prepare}, {argv + 6, argv + argc});
  }
  ring.close();
} catch (const std::exception& error) {
  std::fprintf(stderr, "nccl-driver: %s\n", error.what());
  return 1;
}
