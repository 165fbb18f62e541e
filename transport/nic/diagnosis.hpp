// With the setting `debug`, a line on standard error for each failure of a QP.
#pragma once

#include <deque>

#include "transport/nic/keys.hpp"

namespace metaroce::nic {

// Null for what is no news.
const char* reason_for(core::Status status);

class Diagnosis {
 public:
  explicit Diagnosis(uint32_t qp) : qp_(qp) {}

  void posted(const core::SendWork& work);
  void refused(const KeyedRange& range, const os::Cause& cause);
  void completed(const core::Completion& completion);
  void failed(core::Failure failure) const;
  void forget() { posted_.clear(); }

 private:
  struct Posted {
    core::Request request;
    uint64_t length;
  };

  const uint32_t qp_;
  std::deque<Posted> posted_;
  std::array<os::Cause, 6> refusals_{};  // The latest for each kind of access.
  core::Access latest_{};
};

}  // namespace metaroce::nic
