// One round of one end's work. It follows from a seed, so both ends know what every byte must be.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <vector>

namespace metaroce::soak {

inline constexpr uint32_t area_size = 128 * 1024, most_steps = 16, most_inline = 64;

struct Step {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  unsigned flags = 0;
  uint32_t length = 0;
  uint32_t local = 0;   // Where its bytes are in the requester's area, and for a send in the peer's inbox.
  uint32_t remote = 0;  // In the peer's target.
  uint32_t split = 0;   // The length of the first of two scatter entries.
  uint64_t operand = 0;
  uint64_t compare = 0;

  bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
  bool is_write() const { return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM; }
  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  }
  bool has_immediate() const {
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  bool takes_receive() const { return is_send() || has_immediate(); }
  uint32_t immediate() const { return static_cast<uint32_t>(operand); }
};

// The memory that a round works on: `local` is the requester's, and the others are its peer's.
struct Areas {
  using Area = std::span<uint8_t, area_size>;

  explicit Areas(uint8_t* memory)
      : local(memory, area_size), target(memory + area_size, area_size), inbox(target.end(), area_size) {}

  static constexpr size_t size = 3 * area_size;
  Area local, target, inbox;
};

class Round {
 public:
  // Steps overlap in the target as far as the QP's type promises an order, and are fenced beyond that.
  Round(uint64_t seed, ibv_qp_type type);

  // The last one is a fenced and signalled send, so its completion ends the round at either end.
  const std::vector<Step>& steps() const { return steps_; }

  void prepare_requester(const Areas& areas) const;
  void prepare_responder(const Areas& areas) const;
  // What the areas hold afterwards. It lasts until the next call on any round.
  Areas outcome() const;

 private:
  uint64_t seed_;
  std::vector<Step> steps_;
};

}  // namespace metaroce::soak
