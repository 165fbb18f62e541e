// RC's promises about memory, kept by the requester alone. MetaRoCE places every packet on arrival, and its
// fence holds a request, and all after it, until all before it are complete (§3.1).
#pragma once

#include <infiniband/verbs.h>

#include <utility>

namespace metaroce::verbs {

class Fences {
 public:
  struct Plan {
    bool fence = false;
    uint32_t tail = 0;  // These last bytes follow as a fenced write of their own.
  };

  // For each request, in the order of posting.
  Plan plan(const ibv_send_wr& request, uint64_t length) {
    switch (request.opcode) {
      case IBV_WR_RDMA_WRITE:
        if (length == 0) return {};
        return {std::exchange(is_changing_, true), tail_of(request.wr.rdma.remote_addr, length)};
      case IBV_WR_RDMA_READ:
      case IBV_WR_DRIVER1:
        return {std::exchange(is_changing_, false)};
      case IBV_WR_ATOMIC_CMP_AND_SWP:
      case IBV_WR_ATOMIC_FETCH_AND_ADD:
        // The responder holds an atomic, as it does a receive's completion, for what came before (§3.3.1).
        is_changing_ = true;
        return {};
      default:
        // A write with an immediate stays whole, since its receive reports its length.
        return {std::exchange(is_changing_, true) && length != 0};
    }
  }

  // For when a plan was not carried out.
  void assume_the_worst() { is_changing_ = true; }

 private:
  // The last aligned word, which memory takes in one store.
  static uint32_t tail_of(uint64_t address, uint64_t length) {
    const uint64_t last_word = (address + length - 1) & ~uint64_t{7};
    return last_word > address ? address + length - last_word : 0;
  }

  bool is_changing_ = false;  // The last fenced request, or one since, changes remote memory.
};

}  // namespace metaroce::verbs
