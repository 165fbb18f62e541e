#include "transport/nic/diagnosis.hpp"

#include <algorithm>
#include <cstdio>

namespace metaroce::nic {
namespace {

using core::Access;
using core::Operation;
using core::Status;

constexpr std::array operations{"Send", "Write", "Read", "FetchAdd", "CmpSwap", "bind", "invalidation"};
constexpr std::array statuses{"SUCCESS",         "WR_FLUSH_ERR", "LOC_LEN_ERR",   "LOC_PROT_ERR",
                              "LOC_ACCESS_ERR",  "MW_BIND_ERR",  "BAD_RESP_ERR",  "REM_INV_REQ_ERR",
                              "REM_ACCESS_ERR",  "REM_OP_ERR",   "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR",
                              "RESP_TIMEOUT_ERR"};
static_assert(statuses.size() == static_cast<size_t>(Status::work_timeout) + 1);

const auto& at(const auto& table, auto index) { return table.at(static_cast<size_t>(index)); }

Access access_of(const core::Completion& completion) {
  if (completion.is_receive)
    return completion.status == Status::local_access ? Access::remote_write : Access::receive;
  const bool sends = completion.operation == Operation::send || completion.operation == Operation::write;
  return sends ? Access::local_read : Access::local_write;
}

}  // namespace

const char* reason_for(core::Status status) {
  using enum core::Status;
  switch (status) {
    case success:
    case flushed:
      return nullptr;
    case local_length:
      return "the message is too long";
    case local_protection:
      return "its lkey does not cover its memory, or that is unmapped";
    case local_access:
      return "the peer's write with immediate was not allowed";
    case bind_error:
      return "the key cannot be bound or invalidated";
    case bad_response:
      return "the response does not fit the request";
    case remote_invalid_request:
      return "the peer calls it invalid, as for a short receive or another path MTU";
    case remote_access:
      return "the peer refuses its rkey, address or access";
    case remote_operation:
      return "the peer's QP has failed";
    case retry_exceeded:
      return "the retry limit passed, with the peer silent or its QP not ready";
    case rnr_retry_exceeded:
      return "the peer posted no receive in time";
    case work_timeout:
      return "it outlasted `wqe_timeout`";
  }
  return nullptr;
}

void Diagnosis::posted(const core::SendWork& work) {
  posted_.push_back({work.request, work.list.length() + work.inline_data.size()});
}

void Diagnosis::refused(const KeyedRange& range, const os::Cause& cause) {
  constexpr std::array uses{"reading",      "writing",       "remote read",
                            "remote write", "remote atomic", "receiving"};
  latest_ = range.access;
  os::Cause& text = refusals_.at(static_cast<size_t>(latest_));
  std::snprintf(text.data(), text.size(), "%s of %lu bytes at %#lx with key %#x: %.150s", at(uses, latest_),
                range.length, range.address, range.key, cause.data());
}

void Diagnosis::completed(const core::Completion& completion) {
  os::Cause work{"receive"};
  const auto is_it = [&](const Posted& each) { return each.request.id == completion.id; };
  if (const auto found = completion.is_receive ? posted_.end() : std::ranges::find_if(posted_, is_it);
      found != posted_.end()) {
    const auto [request, length] = *found;
    posted_.erase(found);
    if (completion.status == Status::success) return;
    const int used =
        std::snprintf(work.data(), work.size(), "%s of %lu bytes", at(operations, request.operation), length);
    if (request.operation != Operation::send && request.operation < Operation::bind)
      std::snprintf(&work.at(used), work.size() - used, " at %#lx with rkey %#x", request.remote_address,
                    request.remote_key);
  }
  const Status status = completion.status;
  if (status == Status::success) return;
  const char* cause = status == Status::flushed ? "the QP is in the error state" : reason_for(status);
  const os::Cause& refusal = at(refusals_, access_of(completion));
  if ((status == Status::local_protection || status == Status::local_access) && refusal[0])
    cause = refusal.data();
  os::say("QP %#x: wr_id %#lx, a %s, ends with IBV_WC_%s: %s", qp_, completion.id, work.data(),
          at(statuses, status), cause);
}

void Diagnosis::failed(core::Failure failure) const {
  const char* const refusal = at(refusals_, latest_).data();
  if (failure == core::Failure::peer_access)
    os::say("QP %#x: refuses the peer's %s", qp_, refusal[0] ? refusal : "key");
  if (failure == core::Failure::peer_invalid)
    os::say("QP %#x: refuses an invalid request of the peer, such as a misaligned atomic", qp_);
}

}  // namespace metaroce::nic
