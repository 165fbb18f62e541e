/* One-sided MPI: each rank puts to the next, gets from it, and adds to a counter on rank 0. */
#include <mpi.h>
#include <stdio.h>

enum { count = 100000 };

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, ranks = 0, wrong = 0, *window_memory = NULL;
  static int ours[count], fetched[count];
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, one = 1;
  MPI_Win window;
  MPI_Win_allocate((count + 1) * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                   (void*)&window_memory, &window);
  window_memory[count] = 0;
  for (int i = 0; i < count; ++i) ours[i] = rank * count + i;

  MPI_Win_fence(0, window);
  MPI_Put(ours, count, MPI_INT, next, 0, count, MPI_INT, window);
  MPI_Accumulate(&one, 1, MPI_INT, 0, count, 1, MPI_INT, MPI_SUM, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
  MPI_Get(fetched, count, MPI_INT, next, 0, count, MPI_INT, window);
  MPI_Win_unlock(next, window);

  for (int i = 0; i < count; ++i) wrong += fetched[i] != ours[i] || window_memory[i] != previous * count + i;
  wrong += rank == 0 && window_memory[count] != ranks;
  printf("%d wrong\n", wrong);
  MPI_Win_free(&window);
  return MPI_Finalize();
}
