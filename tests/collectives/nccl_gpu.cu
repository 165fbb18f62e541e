// usage: nccl-gpu FOLDER RANK RANKS JOB...
// Whole NCCL collectives on GPU memory, for scripts/nccl-on-gpu. exercise.hpp describes the jobs.
#include <cuda_runtime.h>
#include <nccl.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>

#include "tests/collectives/meeting.hpp"
#include "tools/bench/collectives/exercise.hpp"

namespace {

using namespace metaroce::collectives;

void succeed(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void succeed(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

std::shared_ptr<uint32_t> allocate(size_t bytes) {
  uint32_t* memory = nullptr;
  succeed(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

void launch(ncclComm_t world, int ranks, Operation operation, uint32_t* in, uint32_t* out, size_t count) {
  const size_t share = count / ranks;
  switch (operation) {
    case Operation::allreduce:
      return succeed(ncclAllReduce(in, out, count, ncclUint32, ncclSum, world, nullptr));
    case Operation::allgather:
      return succeed(ncclAllGather(in, out, share, ncclUint32, world, nullptr));
    case Operation::broadcast:
      return succeed(ncclBroadcast(in, out, count, ncclUint32, ranks - 1, world, nullptr));
    case Operation::alltoall:
      succeed(ncclGroupStart());
      for (int peer = 0; peer < ranks; ++peer) {
        succeed(ncclSend(in + peer * share, share, ncclUint32, peer, world, nullptr));
        succeed(ncclRecv(out + peer * share, share, ncclUint32, peer, world, nullptr));
      }
      return succeed(ncclGroupEnd());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: nccl-gpu FOLDER RANK RANKS JOB...");
  const std::filesystem::path meeting = std::filesystem::path(argv[1]) / "id";
  const int rank = std::stoi(argv[2]);
  const int ranks = std::stoi(argv[3]);
  int gpus = 0;
  succeed(cudaGetDeviceCount(&gpus));
  succeed(cudaSetDevice(rank % gpus));

  if (ncclUniqueId id; rank == 0) {
    succeed(ncclGetUniqueId(&id));
    metaroce::test::publish(meeting, id);
  }
  ncclComm_t world = nullptr;
  succeed(ncclCommInitRank(&world, ranks, metaroce::test::await<ncclUniqueId>(meeting), rank));

  const auto prepare = [=](Operation operation, Words in, Words out) -> Collective {
    const Words input = in.empty() ? out : in;
    return [=, from = allocate(input.size_bytes()), to = allocate(out.size_bytes())] {
      succeed(cudaMemcpy(from.get(), input.data(), input.size_bytes(), cudaMemcpyHostToDevice));
      launch(world, ranks, operation, from.get(), to.get(), out.size());
      succeed(cudaMemcpy(out.data(), to.get(), out.size_bytes(), cudaMemcpyDeviceToHost));
    };
  };
  exercise({rank, ranks, prepare}, {argv + 4, argv + argc});
  succeed(ncclCommDestroy(world));
} catch (const std::exception& error) {
  std::fprintf(stderr, "nccl-gpu: %s\n", error.what());
  return 1;
}
