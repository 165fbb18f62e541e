// A tag's posted receives, which messages find by their CSN (§3.4).
#pragma once

#include "transport/core/memory.hpp"
#include "transport/core/ring.hpp"
#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

class ReceiveQueue {
 public:
  // A shared queue hands out buffers in the order of arrival (§3.4.1), or for RC in that of the CSNs.
  enum class Source : uint8_t { own, shared_by_arrival, shared_by_csn };

  ReceiveQueue(TagHost& host, Source source) : host_(host), source_(source) {}

  void start_at(wire::Csn csn) { first_ = csn; }
  // The caller fills every part of the entry that `prepare` gives, and then posts it.
  ReceiveWork& prepare() { return queue_.spare().work; }
  void post() { queue_.push().state = State::free; }

  // Binds a message to its receive for good. False: there is none for it.
  bool match(wire::Csn csn);
  const ReceiveWork& operator[](wire::Csn csn) const { return queue_[csn - first_].work; }
  void complete(wire::Csn csn, Completion completion);

  // Takes the oldest receive out, for a message that has no CSN, and returns its ID. None may be matched.
  std::optional<uint64_t> withdraw();

  // What an RNR-Cancel promises (§4.10.1).
  wire::Csn highest_posted() const;
  void flush();
  void clear() { queue_.clear(); }
  void trim() { queue_.trim(); }

 private:
  enum class State : uint8_t { free, matched, completed };
  struct Entry {
    ReceiveWork work;
    State state = State::free;
  };

  TagHost& host_;
  Source source_;
  Ring<Entry> queue_;
  wire::Csn first_;
};

}  // namespace metaroce::protocol
