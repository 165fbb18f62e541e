// usage: mpirun ... mpi-collectives JOB...
// An ordinary MPI program. exercise.hpp describes the jobs.
#include <mpi.h>

#include <cstdio>
#include <exception>

#include "tools/bench/collectives/exercise.hpp"

namespace {

using namespace metaroce::collectives;

// By default MPI ends the job on any error.
void perform(Operation operation, Words in, Words out, int ranks) {
  const int count = static_cast<int>(out.size());
  const int share = count / ranks;
  switch (operation) {
    case Operation::allreduce:
      MPI_Allreduce(MPI_IN_PLACE, out.data(), count, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
      break;
    case Operation::alltoall:
      MPI_Alltoall(in.data(), share, MPI_UINT32_T, out.data(), share, MPI_UINT32_T, MPI_COMM_WORLD);
      break;
    case Operation::allgather:
      MPI_Allgather(in.data(), share, MPI_UINT32_T, out.data(), share, MPI_UINT32_T, MPI_COMM_WORLD);
      break;
    case Operation::broadcast:
      MPI_Bcast(out.data(), count, MPI_UINT32_T, ranks - 1, MPI_COMM_WORLD);
      break;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  Group group{};
  MPI_Comm_rank(MPI_COMM_WORLD, &group.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &group.size);
  group.prepare = [ranks = group.size](Operation operation, Words in, Words out) -> Collective {
    return [=] { perform(operation, in, out, ranks); };
  };
  exercise(group, {argv + 1, argv + argc});
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "mpi-collectives: %s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
