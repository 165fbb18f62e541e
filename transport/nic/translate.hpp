// Between the words of verbs and those of the core.
#pragma once

#include <cerrno>
#include <new>
#include <optional>

#include "shim/metaroce_shim.h"
#include "transport/core/time.hpp"
#include "transport/core/work.hpp"

namespace metaroce::nic {

// None for an opcode that we do not have.
std::optional<core::Operation> operation_of(ibv_wr_opcode opcode);
bool is_inline(const ibv_send_wr& request);
uint64_t length_of(const ibv_send_wr& request);

// For requests that have been checked.
void translate(const ibv_send_wr& request, core::SendWork& work);
void translate(const ibv_recv_wr& request, unsigned flags, core::ReceiveWork& work);
ibv_wc translate(const core::Completion& completion);

// The attribute `timeout`.
core::Duration timeout_of(uint8_t code);
// Copies the attributes that `mask` names, but for the state.
void merge(ibv_qp_attr& into, const ibv_qp_attr& from, int mask);

// Posts a list up to the first request that `post` refuses with an errno value.
template <class Request, class Post>
int post_each(Request* list, Request** bad, Post post) {
  for (; list != nullptr; list = list->next) {
    int error = 0;
    try {
      error = post(*list);
    } catch (const std::bad_alloc&) {
      error = ENOMEM;
    }
    if (error == 0) continue;
    if (bad != nullptr) *bad = list;
    return error;
  }
  return 0;
}

}  // namespace metaroce::nic
