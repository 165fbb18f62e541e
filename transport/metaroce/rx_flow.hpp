// The receiving end of a flow: which FSNs have arrived (§4.2.3, §4.4.2).
#pragma once

#include "transport/metaroce/wire/headers.hpp"

namespace metaroce::protocol {

class RxFlow {
 public:
  enum class Arrival : uint8_t { fresh, duplicate, out_of_window };

  Arrival classify(wire::Fsn fsn) const {
    const int bit = fsn - next_;
    if (bit >= static_cast<int>(wire::BitVector::bits)) return Arrival::out_of_window;
    // A refused FSN stays refused: its data comes again under another.
    return bit < 0 || received_.test(bit) || refused_.test(bit) ? Arrival::duplicate : Arrival::fresh;
  }

  // For a fresh packet that was placed, or else refused with a BRNR.
  void record(const wire::Meth& meth, bool placed) {
    if (placed && meth.fsn == next_ && is_in_order()) {
      end_ = ++next_;
      return;
    }
    (placed ? received_ : refused_).set(meth.fsn - next_);
    if (end_ < meth.fsn + 1) end_ = meth.fsn + 1;
    // §4.9. A sender cannot be done with the very packet that it is sending.
    if (next_ < meth.una && meth.fsn >= meth.una) advance(meth.una - next_);
    advance(received_.leading_run());
  }

  bool is_in_order() const { return end_ == next_; }
  wire::Fsn next() const { return next_; }

  void describe(wire::Ack& ack) const {
    ack.cumulative = next_ - 1;
    ack.max = end_ - 1;
    ack.received = received_;
    ack.refused = refused_;
    ack.status = is_in_order()    ? wire::AckStatus::in_order
                 : refused_.any() ? wire::AckStatus::brnr
                                  : wire::AckStatus::out_of_order;
  }

 private:
  void advance(unsigned count) {
    next_ = next_ + count;
    received_.shift(count);
    refused_.shift(count);
  }

  wire::Fsn next_;  // The cumulative FSN + 1.
  wire::Fsn end_;   // The max FSN + 1.
  wire::BitVector received_;
  wire::BitVector refused_;
};

}  // namespace metaroce::protocol
