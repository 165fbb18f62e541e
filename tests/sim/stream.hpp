// Random work on one tag in one direction, checked against what the program was promised.
#pragma once

#include <deque>
#include <stdexcept>

#include "tools/sim/host.hpp"
#include "tools/sim/program.hpp"

namespace metaroce::sim::test {

inline void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

class Stream;

// A host, its memory and its shared receive queue.
struct Machine {
  Machine(Fabric& fabric, uint32_t number, const HostOptions& options) : host(fabric, number, options) {}

  Host host;
  Regions regions;
  std::deque<core::ReceiveWork> shared_receives;
  std::vector<Region*> buffers;  // Of receives, by their ids.
  std::vector<Stream*> sharers;

  core::ReceiveWork new_receive(size_t size);
  void replenish(size_t size);
};

// One end of a tag.
struct End final : Program {
  End(Machine& machine, protocol::Connection& connection, uint8_t number,
      protocol::ReceiveQueue::Source source);
  void complete(const core::Completion& completion) override;
  void failed(core::Failure) override { expect(false, "a tag failed"); }

  Machine& machine;
  protocol::Connection& connection;
  protocol::Tag& tag;
  bool is_shared;
  Stream* outgoing = nullptr;
  Stream* incoming = nullptr;
};

class Stream {
 public:
  struct Plan {
    uint32_t messages = 0;
    uint32_t mtu = 0;
    uint32_t longest = 0;  // Bytes in a message, and in each shared receive.
    uint32_t depth = 0;    // Messages in progress.
    Duration pause{0};     // The most between two posts.
    Duration lateness{0};  // The most by which a receive is late.
    bool is_unordered = false;
  };

  Stream(Fabric& fabric, End& from, End& to, const Plan& plan);
  // Begins to post, once the requester is connected.
  void start() { pump(); }
  void completed(const core::Completion& completion);
  void received(const core::Completion& completion);
  void offer_receive();
  // When nothing more will happen.
  void check_end() const;

 private:
  struct Message {
    core::Request request;
    uint32_t length = 0;
    std::vector<std::byte> bytes;  // What is to arrive.
    Region* local = nullptr;
    Region* remote = nullptr;  // Unless that is the scratch region, the counter or a shared receive.
    Region* doomed = nullptr;  // To invalidate.
    bool is_complete = false;
    bool is_received = false;
  };

  void pump();
  void post();
  uint32_t choose_length();
  void plan_send(Message& message);
  void plan_access(Message& message);
  void watch_order(Message& message);
  void plan_atomic(Message& message);
  core::ScatterList scatter(const Region& region);
  void post_receive(size_t size);
  void expect_placed_before(uint64_t id);

  Fabric& fabric_;
  Random& random_;
  End& from_;
  End& to_;
  Plan plan_;
  bool is_rc_;
  std::deque<Message> messages_;
  std::vector<uint64_t> consumers_;  // The messages that take a receive,
  std::vector<uint64_t> receives_;   // and the receives posted for them.
  uint64_t completed_ = 0;
  uint64_t received_ = 0;
  uint64_t placed_ = 0;  // All writes before this message are known to be in memory.
  Time receive_at_;
  bool is_pumping_ = false;

  // On RC, writes and reads overlap here, and must act as if one came after the other.
  Region& scratch_;
  std::vector<std::byte> scratch_model_;
  bool scratch_was_read_ = false;
  Region& counter_;
  uint64_t counter_model_ = 0;
  std::vector<uint64_t> atomics_;
  uint64_t executed_ = 0;
};

}  // namespace metaroce::sim::test
