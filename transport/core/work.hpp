// What a program asks of a tag, and what it is told back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace metaroce::core {

constexpr uint32_t max_message_size = 1U << 30;

enum class Operation : uint8_t {
  send,
  write,
  read,
  fetch_add,
  compare_swap,
  // These need no packet. They are done once all before them are complete.
  bind,
  invalidate,
};

constexpr bool is_atomic(Operation operation) {
  return operation == Operation::fetch_add || operation == Operation::compare_swap;
}

enum class Status : uint8_t {
  success,
  flushed,
  local_length,
  local_protection,
  local_access,
  bind_error,
  bad_response,
  remote_invalid_request,
  remote_access,
  remote_operation,
  retry_exceeded,
  rnr_retry_exceeded,
  work_timeout,
};

struct Segment {
  uint64_t address = 0;
  uint32_t length = 0;
  uint32_t key = 0;
};

// Most lists have one segment, which takes no allocation.
class ScatterList {
 public:
  void clear() {
    rest_.clear();
    length_ = 0;
  }
  void add(const Segment& segment) {
    if (segment.length == 0) return;
    if (length_ == 0) {
      first_ = segment;
    } else {
      rest_.push_back(segment);
    }
    length_ += segment.length;
  }

  uint64_t length() const { return length_; }
  size_t size() const { return length_ == 0 ? 0 : rest_.size() + 1; }
  const Segment& operator[](size_t i) const { return i == 0 ? first_ : rest_[i - 1]; }

 private:
  Segment first_;
  std::vector<Segment> rest_;
  uint64_t length_ = 0;
};

// What a send queue entry holds besides its data.
struct Request {
  uint64_t id = 0;
  uint64_t remote_address = 0;
  uint64_t operand = 0;  // To add, or to swap in.
  uint64_t compare = 0;
  uint32_t remote_key = 0;
  uint32_t immediate = 0;  // With `invalidates`, or to invalidate, the key.
  Operation operation = Operation::send;
  Status status = Status::success;  // Anything else: it has failed before it began.
  bool signaled = false;
  bool solicited = false;
  bool has_immediate = false;
  bool invalidates = false;
  bool fence = false;
  bool completion_fence = false;  // §3.3.3
};

// What a memory window is to give access to. It holds no pointer, so it may wait in a queue while the window
// or the region goes.
struct Binding {
  uint32_t window_key = 0;
  uint32_t new_key = 0;
  uint32_t region_key = 0;
  uint32_t access = 0;
  uint64_t address = 0;
  uint64_t length = 0;  // 0 unbinds a window of type 1.
};

struct SendWork {
  Request request;
  ScatterList list;
  std::vector<std::byte> inline_data;  // Instead of the list.
  Binding binding;
};

struct ReceiveWork {
  uint64_t id = 0;
  ScatterList list;
  bool completion_fence = false;
};

struct Completion {
  uint64_t id = 0;
  Operation operation = Operation::send;  // For a receive, what the peer did.
  Status status = Status::success;
  uint32_t length = 0;
  uint32_t immediate = 0;  // With `invalidated`, the key.
  bool is_receive = false;
  bool signaled = true;
  bool solicited = false;
  bool has_immediate = false;
  bool invalidated = false;
};

}  // namespace metaroce::core
