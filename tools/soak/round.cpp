#include "tools/soak/round.hpp"

#include <algorithm>
#include <cstring>

#include "tools/sim/random.hpp"

namespace metaroce::soak {
namespace {

uint64_t word_of(uint64_t seed, uint64_t offset) {
  const uint64_t word = (seed + offset) * 0x9E3779B97F4A7C15;
  return word ^ word >> 29;
}

void fill(Areas::Area area, uint64_t seed) {
  for (size_t offset = 0; offset < area.size(); offset += sizeof seed) {
    const uint64_t word = word_of(seed, offset);
    std::memcpy(&area[offset], &word, sizeof word);
  }
}

bool needs_fence(const Step& earlier, const Step& later, ibv_qp_type type) {
  const bool overlap =
      earlier.remote < later.remote + later.length && later.remote < earlier.remote + earlier.length;
  return overlap && !earlier.is_send() && !later.is_send() && !(earlier.is_write() && type == IBV_QPT_RC);
}

Step random_step(sim::Random& random, uint64_t target_seed, uint32_t local) {
  Step step{.opcode = random.pick({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,
                                   IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ,
                                   IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP}),
            .flags = random.chance(0.7) ? unsigned{IBV_SEND_SIGNALED} : 0,
            .local = local,
            .operand = random.next()};
  const uint32_t longest = random.pick<uint32_t>({1, most_inline, 5000, 20'000, area_size / 2});
  step.length = random.chance(0.1) ? 4096 * random.below(4) : random.between(0, longest);
  step.remote = random.below(random.pick<uint32_t>({64, 8192, area_size / 2}));
  step.split = random.between(0, step.length);
  if (step.is_atomic()) {
    step.length = step.split = 8;
    step.remote -= step.remote % 8;
    step.compare = word_of(target_seed, step.remote);
  } else if (step.opcode != IBV_WR_RDMA_READ && step.length <= most_inline && random.chance(0.5)) {
    step.flags |= IBV_SEND_INLINE;
  }
  return step;
}

void apply(const Step& step, const Areas& areas) {
  uint8_t* const local = &areas.local[step.local];
  uint8_t* const remote = &areas.target[step.remote];
  if (step.is_send()) {
    std::memcpy(&areas.inbox[step.local], local, step.length);
  } else if (step.is_write()) {
    std::memcpy(remote, local, step.length);
  } else {
    std::memcpy(local, remote, step.length);
  }
  if (!step.is_atomic()) return;
  uint64_t word = 0;
  std::memcpy(&word, remote, sizeof word);
  if (step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    word += step.operand;
  } else if (word == step.compare) {
    word = step.operand;
  }
  std::memcpy(remote, &word, sizeof word);
}

}  // namespace

Round::Round(uint64_t seed, ibv_qp_type type) {
  sim::Random random(seed);
  seed_ = random.next();
  uint32_t local = 0;
  for (uint64_t count = random.below(most_steps); count != 0; --count) {
    Step step = random_step(random, seed_, local);
    if (local + step.length + 16 >= area_size) continue;
    const auto is_in_the_way = [&](const Step& earlier) { return needs_fence(earlier, step, type); };
    if (std::ranges::any_of(steps_, is_in_the_way)) step.flags |= IBV_SEND_FENCE;
    steps_.push_back(step);
    local += step.length + random.below(16);
  }
  steps_.push_back({.flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE});
}

void Round::prepare_requester(const Areas& areas) const { fill(areas.local, seed_ + area_size); }

void Round::prepare_responder(const Areas& areas) const {
  fill(areas.target, seed_);
  fill(areas.inbox, seed_ - area_size);
}

Areas Round::outcome() const {
  static std::vector<uint8_t> memory(Areas::size);
  const Areas areas(memory.data());
  prepare_requester(areas);
  prepare_responder(areas);
  for (const Step& step : steps_) apply(step, areas);
  return areas;
}

}  // namespace metaroce::soak
