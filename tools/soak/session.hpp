#pragma once

#include <deque>
#include <iosfwd>
#include <optional>
#include <string>

#include "tools/lab/verbs.hpp"
#include "tools/soak/pages.hpp"
#include "tools/soak/round.hpp"

namespace metaroce::soak {

ibv_qp_type type_of(uint64_t seed);

// One end of a QP, on which both ends play rounds at once. Whatever is wrong throws.
class Session {
 public:
  // The ends have the same `seed`, and the sides 0 and 1. Work requests carry `id` above their low byte.
  Session(const lab::Device& device, ibv_cq* cq, uint64_t id, uint64_t seed, unsigned side);

  void introduce(std::ostream& out) const;
  void connect(std::istream& in);
  void play();
  // Begins the QP's next life, with work of the last in flight. The peer does the same, earlier or later.
  // `flaw` is "none", "mtu" for unequal path MTUs, or "unmap" to map other pages over the region's last.
  void reset(uint64_t seed, const std::string& flaw);
  // Plays a last round, and then a Write that the flaw must fail.
  void play_to_failure();
  // The peer is being killed. The session goes on sending until that has ended in an error completion.
  void orphan();
  void complete(const ibv_wc& completion);

  // Whether every work request has completed.
  bool is_idle() const { return sends_.empty() && receives_.empty(); }
  bool is_ending() const { return is_ending_; }
  // This end's, in the latest round.
  const std::vector<Step>& steps() const { return steps_; }

 private:
  struct Posted {
    uint64_t id;
    Step step;
    bool must_fail = false;
  };

  Round round_of(unsigned side) const;
  uint64_t next_id(bool is_receive) { return id_ << 8 | (posted_++ % 128) << 1 | is_receive; }
  void post_send(const Step& step);
  void post_receive(const Step& step);
  void complete_send(const ibv_wc& completion);
  void complete_receive(const ibv_wc& completion);
  void probe();
  void check_round();

  const uint64_t id_;
  uint64_t seed_;
  const unsigned side_;
  const ibv_qp_type type_;
  const ibv_mtu mtu_;
  const Pages memory_{Areas::size + area_size};
  const Areas areas_{memory_.data()};
  const Areas::Area spare_{memory_.data() + Areas::size, area_size};  // It must stay blank.
  const lab::Owned<ibv_mr> region_;
  const lab::Owned<ibv_qp> qp_;
  const lab::Contact contact_;
  lab::Contact peer_;
  uint64_t target_ = 0;
  uint32_t key_ = 0;
  uint64_t round_ = 0, posted_ = 0;
  std::vector<Step> steps_;
  std::deque<Posted> sends_, receives_;
  std::optional<Step> doomed_;  // What the flaw must fail.
  bool is_ending_ = false, has_failed_ = false;
};

}  // namespace metaroce::soak
