// Runs a library's collectives, checks every word of every result, and times them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace metaroce::collectives {

enum class Operation { allreduce, alltoall, allgather, broadcast };

using Words = std::span<uint32_t>;
using Collective = std::function<void()>;

struct Group {
  int rank;
  int size;
  // Binds an operation to its buffers. All-reduce, which sums, and broadcast, from the last rank, work in
  // place on `out`. Throws if the library lacks the operation.
  std::function<Collective(Operation, Words in, Words out)> prepare;
};

// Differs for every rank, round and place, so that a stale or misplaced word shows.
inline uint32_t pattern(uint32_t rank, uint32_t round, size_t index) {
  const uint32_t mixed = (static_cast<uint32_t>(index) + (round << 26) + round + 1) * 0x9E3779B1;
  return (mixed ^ mixed >> 15) * (2 * rank + 1) + rank;
}

// Each job is OPERATION:BYTES, for one round, or OPERATION:BYTES:SECONDS, for as many as take that long.
// BYTES is the size of a rank's result. Rank 0 prints a line of JSON for each job. Throws on a wrong word.
void exercise(const Group& group, std::span<char*> jobs);

}  // namespace metaroce::collectives
