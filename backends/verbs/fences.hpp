// RC's promises about memory, kept by the requester alone. MetaRoCE places every packet on arrival, and its
// fence holds a request, and all after it, until all before it are complete (§3.1).
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <optional>

namespace metaroce::verbs {

class Fences {
 public:
  struct Plan {
    bool fence = false;
    uint32_t tail = 0;  // These last bytes follow as a fenced write of their own.
  };

  // A write of up to this size may be a flag, so all of it waits for what came before.
  static constexpr uint64_t flag_size = 512;

  // For each request, in the order of posting.
  Plan plan(const ibv_send_wr& request, uint64_t length) {
    const bool asked = (request.send_flags & IBV_SEND_FENCE) != 0;
    if (asked) *this = {};
    switch (request.opcode) {
      case IBV_WR_RDMA_WRITE:
      case IBV_WR_RDMA_WRITE_WITH_IMM:
        return length == 0 ? Plan{} : plan_write(request, length);
      case IBV_WR_RDMA_READ:
      case IBV_WR_DRIVER1:
        return {fence_if(is_changing_)};
      case IBV_WR_ATOMIC_CMP_AND_SWP:
      case IBV_WR_ATOMIC_FETCH_AND_ADD:
        // The responder holds an atomic, as it does a send's completion, for what came before (§3.3.1).
        add({request.wr.atomic.rkey, request.wr.atomic.remote_addr, request.wr.atomic.remote_addr + length});
        return {};
      default:
        is_changing_ = true;
        return {};
    }
  }

  // For when a plan was not carried out.
  void assume_the_worst() { add(everything); }

 private:
  struct Range {
    uint32_t rkey;
    uint64_t begin, end;
  };
  static constexpr Range everything{0, 0, UINT64_MAX};

  Plan plan_write(const ibv_send_wr& request, uint64_t length) {
    const auto [address, rkey] = request.wr.rdma;
    Range range{rkey, address, address + length};
    // The tail is the last aligned word, which memory takes in one store. A write with an immediate stays
    // whole, since its receive reports its length.
    const uint64_t last_word = (range.end - 1) & ~uint64_t{7};
    const bool is_split = request.opcode == IBV_WR_RDMA_WRITE && last_word > address;
    const Range tail{rkey, last_word, range.end};
    if (is_split) range.end = last_word;

    const bool fence = fence_if(length <= flag_size ? is_changing_ : may_overlap(range));
    if (is_split) *this = {};
    add(is_split ? tail : range);
    return {fence, is_split ? static_cast<uint32_t>(tail.end - tail.begin) : 0};
  }

  bool fence_if(bool is_needed) {
    if (is_needed) *this = {};
    return is_needed;
  }

  // Two keys may name the same memory by different addresses.
  bool may_overlap(const Range& range) const {
    return hull_ && (hull_->rkey != range.rkey || (range.begin < hull_->end && hull_->begin < range.end));
  }

  void add(const Range& range) {
    const Range old = hull_.value_or(range);
    hull_ = old.rkey == range.rkey
                ? Range{range.rkey, std::min(old.begin, range.begin), std::max(old.end, range.end)}
                : everything;
    is_changing_ = true;
  }

  // Of the last fenced request and those since: whether any changes remote memory, and where if we know.
  bool is_changing_ = false;
  std::optional<Range> hull_;
};

}  // namespace metaroce::verbs
