// The program's side of a QP: its memory and its completions. The NIC provides it, and so does the simulator.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "transport/core/output.hpp"
#include "transport/core/work.hpp"

namespace metaroce::core {

// `receive` is a local write to the buffer of a receive, whose key may belong to a shared queue's PD.
enum class Access : uint8_t { local_read, local_write, remote_read, remote_write, remote_atomic, receive };

// The program's memory, which may vanish at any time: whatever touches it can fail.
class Memory {
 public:
  // Null unless the key gives that access to the whole range. The answer is not kept between packets.
  // The four calls below touch only what the latest `find` gave, and fail if its key was revoked since.
  virtual std::byte* find(uint32_t key, uint64_t address, uint64_t length, Access access) = 0;
  virtual bool copy(std::byte* to, const std::byte* from, size_t size) = 0;
  virtual bool fill(const Unsealed& unsealed, const std::byte* from);
  // So that another thread sees no byte before those below it.
  virtual bool copy_rising(std::byte* to, const std::byte* from, size_t size) = 0;
  // Returns the original value.
  virtual std::optional<uint64_t> atomic(Operation operation, std::byte* target, uint64_t operand,
                                         uint64_t compare) = 0;
  virtual bool bind(const Binding& binding) = 0;
  virtual bool invalidate(uint32_t key) = 0;
  // Whether the program lets later messages overtake earlier ones in this region.
  virtual bool is_relaxed(uint32_t key) = 0;

  // Both cover a payload's worth of the list from `offset`, which the list must have.
  bool gather(const ScatterList& list, uint64_t offset, const Unsealed& unsealed);
  bool scatter(const ScatterList& list, uint64_t offset, wire::Bytes bytes, Access access);

 protected:
  ~Memory() = default;
};

// Why a tag entered the error state.
enum class Failure : uint8_t {
  asked,         // The program moved it there.
  work,          // A work request of its own failed, and its completion says why.
  peer_invalid,  // The peer sent what it should not have.
  peer_access,   // The peer asked for memory that it may not have.
  fatal,         // The QP failed as a whole, or a response could not be made.
};

// The program's side of one tag. None of these may call back into the core.
class TagHost : public Memory {
 public:
  // Called once for every work request, signaled or not.
  virtual void complete(const Completion& completion) = 0;
  // Called once, after the last flush of what was posted.
  virtual void failed(Failure failure) = 0;
  // For a tag on a shared receive queue: takes its oldest receive, if it has at least `needed`.
  virtual bool draw(ReceiveWork& work, uint32_t needed) = 0;

 protected:
  ~TagHost() = default;
};

}  // namespace metaroce::core
