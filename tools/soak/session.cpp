#include "tools/soak/session.hpp"

#include <algorithm>
#include <array>
#include <string>

namespace metaroce::soak {
namespace {

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void compare(Areas::Area found, Areas::Area expected, const char* name) {
  if (std::equal(found.begin(), found.end(), expected.begin())) return;
  const auto offset = std::ranges::mismatch(found, expected).in1 - found.begin();
  throw std::runtime_error("a wrong byte in the " + std::string(name) + " at " + std::to_string(offset));
}

ibv_wc_opcode completion_opcode(const Step& step) {
  if (step.is_send()) return IBV_WC_SEND;
  if (step.is_write()) return IBV_WC_RDMA_WRITE;
  if (step.opcode == IBV_WR_RDMA_READ) return IBV_WC_RDMA_READ;
  return step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
}

std::array<ibv_sge, 2> parts_of(const Step& step, Areas::Area area, const ibv_mr* region) {
  const auto address = reinterpret_cast<uintptr_t>(&area[step.local]);
  return {
      {{address, step.split, region->lkey}, {address + step.split, step.length - step.split, region->lkey}}};
}

// Half the connections use 0, as many programs do. Of the other numbers, half are about to come round.
uint32_t first_psn(uint64_t seed, unsigned side) {
  if ((seed >> 40) % 2 == 0) return 0;
  return (((seed >> 8) + side) & 0xFFFFFF) | ((seed + side) % 2 != 0 ? 0xFFFFE0 : 0);
}

}  // namespace

ibv_qp_type type_of(uint64_t seed) { return seed % 3 == 0 ? IBV_QPT_DRIVER : IBV_QPT_RC; }

Session::Session(const lab::Device& device, ibv_cq* cq, uint64_t id, uint64_t seed, unsigned side)
    : id_(id),
      seed_(seed),
      side_(side),
      type_(type_of(seed)),
      mtu_(seed % 5 == 0 ? IBV_MTU_1024 : device.mtu()),
      region_(device.make_region(memory_.data(), memory_.size())),
      qp_(device.make_qp(cq, {most_steps, most_steps, 2, 2, most_inline}, type_)),
      contact_(device.contact(qp_.get(), first_psn(seed, side))) {
  round_of(1 - side_).prepare_responder(areas_);
}

Round Session::round_of(unsigned side) const { return {seed_ + 2 * round_ + side, type_}; }

void Session::introduce(std::ostream& out) const {
  out << contact_ << ' ' << reinterpret_cast<uintptr_t>(areas_.target.data()) << ' ' << region_->rkey;
}

void Session::connect(std::istream& in) {
  expect(bool(in >> peer_ >> target_ >> key_), "the peer's line is cut short");
  lab::connect(qp_.get(), peer_, mtu_, contact_.psn);
}

void Session::reset(uint64_t seed, const std::string& flaw) {
  const Round abandoned(~seed + side_, type_);
  for (Step step : abandoned.steps()) {
    step.flags &= ~IBV_SEND_SIGNALED;
    post_send(step);
  }
  ibv_qp_attr attr{.qp_state = IBV_QPS_RESET};
  lab::succeed(ibv_modify_qp(qp_.get(), &attr, IBV_QP_STATE), "ibv_modify_qp");
  sends_.clear();

  const Step write{.opcode = IBV_WR_RDMA_WRITE, .flags = IBV_SEND_SIGNALED, .length = 9000, .split = 9000};
  if (flaw != "none") doomed_ = write;
  // A responder may follow its requester's MTU, so only a Write outside the region is sure to end the QP.
  if (flaw == "mtu") doomed_->remote = 1 << 30;
  if (flaw == "unmap") {
    map_pages(spare_.size(), spare_.data());
    doomed_->remote = spare_.data() - areas_.target.data();
  }
  seed_ = seed;
  round_of(1 - side_).prepare_responder(areas_);
  peer_.psn = first_psn(seed, 1 - side_);
  const bool differs = flaw == "mtu" && side_ == seed % 2;
  lab::connect(qp_.get(), peer_, differs ? IBV_MTU_512 : mtu_, first_psn(seed, side_));
}

void Session::play_to_failure() {
  is_ending_ = true;
  play();
}

void Session::play() {
  const Round own = round_of(side_), other = round_of(1 - side_);
  own.prepare_requester(areas_);
  for (const Step& step : steps_ = own.steps()) post_send(step);
  for (const Step& step : other.steps()) {
    if (step.takes_receive()) post_receive(step);
  }
}

void Session::post_send(const Step& step) {
  auto parts = parts_of(step, areas_.local, region_.get());
  ibv_send_wr request{.wr_id = next_id(false),
                      .sg_list = parts.data(),
                      .num_sge = step.split < step.length ? 2 : 1,
                      .opcode = step.opcode,
                      .send_flags = step.flags};
  request.imm_data = step.immediate();
  if (step.is_atomic()) {
    const bool adds = step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic = {target_ + step.remote, adds ? step.operand : step.compare, step.operand, key_};
  } else {
    request.wr.rdma = {target_ + step.remote, key_};
  }
  sends_.push_back({request.wr_id, step});
  lab::post(qp_.get(), request);
}

void Session::post_receive(const Step& step) {
  auto parts = parts_of(step, areas_.inbox, region_.get());
  receives_.push_back({next_id(true), step});
  lab::post(qp_.get(), ibv_recv_wr{receives_.back().id, nullptr, parts.data(), step.is_send() ? 2 : 0});
}

void Session::orphan() {
  is_ending_ = true;
  doomed_.reset();
  if (qp_->state == IBV_QPS_RTS) probe();
}

void Session::probe() {
  if (!sends_.empty() || has_failed_) return;
  post_send(doomed_.value_or(Step{.opcode = IBV_WR_RDMA_WRITE, .flags = IBV_SEND_SIGNALED}));
  sends_.back().must_fail = doomed_.has_value();
}

void Session::complete(const ibv_wc& completion) {
  expect(completion.qp_num == qp_->qp_num, "a completion names another QP");
  if (completion.status != IBV_WC_SUCCESS) {
    expect(is_ending_, ibv_wc_status_str(completion.status));
    has_failed_ = true;
  }
  completion.wr_id % 2 != 0 ? complete_receive(completion) : complete_send(completion);
  if (is_ending_) probe();
  if (!is_idle()) return;
  expect(std::ranges::count(spare_, 0) == area_size, "a key has reached pages that were mapped later");
  if (!is_ending_) check_round();
}

void Session::check_round() {
  compare(areas_.local, round_of(side_).outcome().local, "local buffers");
  const Areas expected = round_of(1 - side_).outcome();
  compare(areas_.target, expected.target, "target");
  compare(areas_.inbox, expected.inbox, "inbox");
  ++round_;
  round_of(1 - side_).prepare_responder(areas_);
}

void Session::complete_send(const ibv_wc& completion) {
  const auto is_silent = [](const Posted& posted) { return (posted.step.flags & IBV_SEND_SIGNALED) == 0; };
  while (!sends_.empty() && sends_.front().id != completion.wr_id && is_silent(sends_.front()))
    sends_.pop_front();
  expect(!sends_.empty() && sends_.front().id == completion.wr_id, "a send completion is lost or doubled");
  const Posted posted = sends_.front();
  sends_.pop_front();
  if (completion.status != IBV_WC_SUCCESS) return;
  expect(!posted.must_fail, "a write has succeeded that cannot have arrived whole");
  expect(!is_silent(posted), "an unsignalled request has completed");
  expect(completion.opcode == completion_opcode(posted.step), "a send completion has a wrong opcode");
  const bool fetches = !posted.step.is_send() && !posted.step.is_write();
  expect(!fetches || completion.byte_len == posted.step.length, "a read or an atomic has a wrong length");
}

void Session::complete_receive(const ibv_wc& completion) {
  expect(!receives_.empty() && receives_.front().id == completion.wr_id, "a receive is lost or doubled");
  const Step step = receives_.front().step;
  receives_.pop_front();
  if (completion.status != IBV_WC_SUCCESS) return;
  const bool has_immediate = (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  expect(completion.opcode == (step.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM),
         "a receive has a wrong opcode");
  expect(completion.byte_len == step.length, "a receive has a wrong length");
  expect(has_immediate == step.has_immediate() && (!has_immediate || completion.imm_data == step.immediate()),
         "a receive has a wrong immediate");
  // The round will not end, so its messages are checked one by one.
  if (!is_ending_ || !step.is_send()) return;
  const auto message = [&](const Areas& areas) { return areas.inbox.subspan(step.local, step.length); };
  expect(std::ranges::equal(message(areas_), message(round_of(1 - side_).outcome())),
         "a wrong byte in a send");
}

}  // namespace metaroce::soak
