// One ordered stream of messages in each direction (§3.1). An error stays within its tag (§5.3.2).
#pragma once

#include <memory>
#include <vector>

#include "transport/metaroce/requester.hpp"
#include "transport/metaroce/responder.hpp"

namespace metaroce::protocol {

class Tag {
 public:
  enum class State : uint8_t { reset, working, error };

  Tag(Context& context, TagHost& host, uint8_t number, ReceiveQueue::Source source)
      : requester(context, host), responder(context, host, source), host_(host), number_(number) {}

  Requester requester;
  Responder responder;

  uint8_t number() const { return number_; }
  State state() const { return state_; }
  Outbox& outbox(bool responses) {
    return responses ? static_cast<Outbox&>(responder.responses()) : requester;
  }

  void start();
  // Completes what can be, and enters the error state if something has failed. In that state it flushes.
  void settle();
  void fail(Failure failure);
  // Forgets all work without completing it.
  void reset();

  // Set when the peer was refused for want of a receive, and so is owed an RNR-Cancel.
  bool has_refused = false;
  // When it was brought back after a reset of its own.
  Time restarted_at = Time::min();

 private:
  TagHost& host_;
  uint8_t number_;
  State state_ = State::reset;
};

// The tags of a QP, by number. Most QPs have only tag 0.
class Tags {
 public:
  Tag* find(size_t number) const { return number < by_number_.size() ? by_number_[number].get() : nullptr; }
  const std::vector<Tag*>& all() const { return all_; }

  Tag& add(std::unique_ptr<Tag> tag);
  void remove(uint8_t number);

 private:
  std::vector<std::unique_ptr<Tag>> by_number_;
  std::vector<Tag*> all_;
};

}  // namespace metaroce::protocol
