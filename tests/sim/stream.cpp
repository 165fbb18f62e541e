#include "tests/sim/stream.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace metaroce::sim::test {
namespace {

using core::Operation;

std::vector<std::byte> noise(Random& random, size_t size) {
  std::vector<std::byte> bytes(size + sizeof(uint64_t));
  for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[i], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace

core::ReceiveWork Machine::new_receive(size_t size) {
  core::ReceiveWork work{.id = buffers.size()};
  buffers.push_back(&regions.add(size));
  work.list.add(buffers.back()->segment());
  return work;
}

void Machine::replenish(size_t size) {
  shared_receives.push_back(new_receive(size));
  for (Stream* stream : sharers) stream->offer_receive();
}

End::End(Machine& machine, protocol::Connection& connection, uint8_t number,
         protocol::ReceiveQueue::Source source)
    : Program(machine.regions),
      machine(machine),
      connection(connection),
      tag(connection.add_tag(number, *this, source)),
      is_shared(source != protocol::ReceiveQueue::Source::own) {
  shared_receives = &machine.shared_receives;
}

void End::complete(const core::Completion& completion) {
  expect(completion.status == core::Status::success, "a work request failed");
  completion.is_receive ? incoming->received(completion) : outgoing->completed(completion);
}

Stream::Stream(Fabric& fabric, End& from, End& to, const Plan& plan)
    : fabric_(fabric),
      random_(fabric.random),
      from_(from),
      to_(to),
      plan_(plan),
      is_rc_(from.connection.context().is_rc),
      scratch_(to.machine.regions.add(plan.longest + plan.mtu)),
      scratch_model_(scratch_.bytes),
      counter_(to.machine.regions.add(sizeof counter_model_)) {
  scratch_.is_relaxed = random_.chance(0.5);
  from.outgoing = to.incoming = this;
  if (to.is_shared) to.machine.sharers.push_back(this);
  // Both sequences are about to wrap, or to change sign.
  const wire::Msn msn = wire::Msn{random_.pick<uint16_t>({0, 0x8000})} - random_.below(plan.messages + 1);
  const wire::Csn csn = wire::Csn{random_.pick<uint16_t>({0, 0x8000})} - random_.below(plan.messages / 4 + 1);
  from.tag.requester.start_at(msn, csn);
  to.tag.responder.start_at(msn, csn);
  from.tag.requester.set_unordered(plan.is_unordered);
  to.tag.responder.set_unordered(plan.is_unordered);
  counter_.on_store = [this](size_t, size_t) {
    expect(executed_ < atomics_.size(), "an atomic ran twice");
    const uint64_t id = atomics_[executed_++];
    expect_placed_before(id);
    const size_t due = std::ranges::lower_bound(consumers_, id) - consumers_.begin();
    expect(received_ >= due, "an atomic ran before an earlier message was complete");
  };
}

void Stream::pump() {
  if (messages_.size() == plan_.messages || std::exchange(is_pumping_, true)) return;
  fabric_.clock.after(random_.chance(0.1) ? random_.up_to(plan_.pause) : Duration{}, [this] {
    is_pumping_ = false;
    if (messages_.size() - completed_ == plan_.depth) return;
    post();
    pump();
  });
}

void Stream::post() {
  Message& message = messages_.emplace_back();
  core::Request& request = message.request;
  request.id = messages_.size() - 1;
  request.operation = random_.pick({Operation::send, Operation::send, Operation::write, Operation::write,
                                    Operation::write, Operation::read, Operation::read, Operation::fetch_add,
                                    Operation::compare_swap, Operation::bind});
  request.fence = random_.chance(0.03);
  request.completion_fence = random_.chance(0.1);

  if (core::is_atomic(request.operation)) {
    plan_atomic(message);
  } else if (request.operation != Operation::bind) {
    message.length = choose_length();
    request.has_immediate = random_.chance(0.3);
    request.immediate = random_.next();
    request.operation == Operation::send ? plan_send(message) : plan_access(message);
  }

  core::SendWork work{request};
  message.local = &from_.machine.regions.add(message.length);
  const bool carries_data = request.operation == Operation::send || request.operation == Operation::write;
  if (carries_data) message.local->bytes = message.bytes;
  if (carries_data && random_.chance(0.1)) {
    work.inline_data = message.bytes;
  } else {
    work.list = scatter(*message.local);
  }
  if (request.operation == Operation::send || request.has_immediate) {
    consumers_.push_back(request.id);
    const uint32_t needed = request.operation == Operation::send ? message.length : 0;
    post_receive(random_.chance(0.5) ? needed : needed + random_.below(2 * plan_.mtu));
    if (needed != 0 && !to_.is_shared) {
      message.remote = to_.machine.buffers.back();
      watch_order(message);
    }
  }
  from_.machine.host.post_send(from_.connection, from_.tag, work);
}

uint32_t Stream::choose_length() {
  const uint64_t whole = random_.below(plan_.longest / plan_.mtu + 1) * plan_.mtu;
  const uint64_t length =
      random_.pick<uint64_t>({random_.below(9), random_.below(600), whole, whole + random_.below(7) - 3,
                              random_.below(plan_.longest)});
  return std::min<uint64_t>(length, plan_.longest);
}

void Stream::plan_send(Message& message) {
  // Without Send Last, only a short packet shows where a send ends in a larger buffer (§8.8.3).
  if (!from_.connection.profile().send_last && message.length % plan_.mtu == 0 && message.length != 0) {
    --message.length;
  }
  message.bytes = noise(random_, message.length);
  if (!message.request.has_immediate && random_.chance(0.1)) {
    message.doomed = &to_.machine.regions.add(0);
    message.request.invalidates = true;
    message.request.immediate = message.doomed->key;
  }
}

void Stream::plan_access(Message& message) {
  core::Request& request = message.request;
  const bool is_read = request.operation == Operation::read;
  message.bytes = noise(random_, message.length);
  if (is_rc_ && random_.chance(0.5)) {
    const size_t offset = random_.below(scratch_.bytes.size() - message.length + 1);
    request.remote_key = scratch_.key;
    request.remote_address = Region::address + offset;
    const auto modelled = scratch_model_.begin() + offset;
    if (is_read) std::copy_n(modelled, message.length, message.bytes.begin());
    if (!is_read) std::ranges::copy(message.bytes, modelled);
    // Even RC lets a write overtake a read, unless it is fenced.
    request.fence |= std::exchange(scratch_was_read_, is_read) && !is_read;
    return;
  }

  message.remote = &to_.machine.regions.add(message.length);
  request.remote_key = message.remote->key;
  request.remote_address = Region::address;
  if (is_read) message.remote->bytes = message.bytes;
  message.remote->is_relaxed = random_.chance(0.5);
  watch_order(message);
}

void Stream::watch_order(Message& message) {
  if (!is_rc_) return;
  message.remote->on_store = [this, &message](size_t offset, size_t size) {
    const bool is_last = message.request.operation == Operation::write && offset + size == message.length;
    if (is_last)
      expect(message.remote->stored == message.length, "the last byte of an RC write came before the rest");
    if (is_last || !message.remote->is_relaxed) expect_placed_before(message.request.id);
  };
}

void Stream::plan_atomic(Message& message) {
  core::Request& request = message.request;
  request.remote_key = counter_.key;
  request.remote_address = Region::address;
  request.operand = random_.next();
  message.length = sizeof counter_model_;
  message.bytes.resize(message.length);
  std::memcpy(message.bytes.data(), &counter_model_, message.length);
  atomics_.push_back(request.id);
  if (request.operation == Operation::fetch_add) {
    counter_model_ += request.operand;
  } else {
    request.compare = counter_model_ + random_.below(2);
    if (request.compare == counter_model_) counter_model_ = request.operand;
  }
}

core::ScatterList Stream::scatter(const Region& region) {
  core::ScatterList list;
  core::Segment rest = region.segment();
  for (uint64_t cuts = random_.below(3); cuts != 0; --cuts) {
    const uint32_t length = random_.below(rest.length + 1);
    list.add({rest.address, length, rest.key});
    rest = {rest.address + length, rest.length - length, rest.key};
  }
  list.add(rest);
  return list;
}

void Stream::post_receive(size_t size) {
  if (to_.is_shared) return;
  receives_.push_back(to_.machine.new_receive(size).id);
  // A late one holds up those behind it.
  const Time now = fabric_.clock.now();
  receive_at_ =
      std::max(receive_at_, now + (random_.chance(0.2) ? random_.up_to(plan_.lateness) : Duration{}));
  fabric_.clock.after(receive_at_ - now, [this, id = receives_.back()] {
    to_.machine.host.post_receive(to_.connection, to_.tag, {id, scatter(*to_.machine.buffers[id])});
  });
}

void Stream::offer_receive() {
  to_.connection.offer_receive(to_.tag);
  to_.machine.host.attend(to_.connection);
}

void Stream::expect_placed_before(uint64_t id) {
  for (; placed_ < id; ++placed_) {
    const Message& earlier = messages_[placed_];
    const Operation operation = earlier.request.operation;
    if (operation == Operation::send && earlier.remote != nullptr) {
      expect(earlier.remote->stored == earlier.length, "something overtook a send");
    }
    if (operation != Operation::write || earlier.remote == nullptr) continue;
    expect(earlier.remote->bytes == earlier.bytes, "something overtook a write");
  }
}

void Stream::completed(const core::Completion& completion) {
  Message& message = messages_.at(completion.id);
  const Operation operation = message.request.operation;
  expect(!std::exchange(message.is_complete, true), "a request completed twice");
  expect(completion.operation == operation && completion.length == message.length, "a completion is wrong");
  if (!plan_.is_unordered || message.request.completion_fence) {
    const auto earlier = messages_.begin() + (plan_.is_unordered ? 0 : completed_);
    expect(std::all_of(earlier, messages_.begin() + completion.id, [](auto& m) { return m.is_complete; }),
           "a request completed out of order");
  }
  expect(message.local->bytes == message.bytes, "a read or an atomic brought the wrong bytes");
  if (operation == Operation::write && message.remote != nullptr) {
    expect(message.remote->bytes == message.bytes, "a write completed before it was in memory");
  }
  ++completed_;
  pump();
}

void Stream::received(const core::Completion& completion) {
  size_t index = received_++;
  if (plan_.is_unordered) index = std::ranges::find(receives_, completion.id) - receives_.begin();
  Message& message = messages_[consumers_.at(index)];
  const core::Request& request = message.request;
  expect(to_.is_shared || completion.id == receives_[index], "a message took another's receive");
  expect(!std::exchange(message.is_received, true), "a message was received twice");
  expect(completion.operation == request.operation && completion.length == message.length &&
             completion.has_immediate == request.has_immediate &&
             completion.invalidated == request.invalidates,
         "a receive's completion is wrong");
  if (request.has_immediate || request.invalidates) {
    expect(completion.immediate == request.immediate, "an immediate is wrong");
  }
  if (request.invalidates) expect(message.doomed->rights == 0, "a key outlived its invalidation");
  if (!plan_.is_unordered) expect_placed_before(request.id + 1);

  const Region& buffer = *to_.machine.buffers[completion.id];
  const size_t size = request.operation == Operation::send ? message.length : 0;
  expect(buffer.stored == size &&
             std::equal(buffer.bytes.begin(), buffer.bytes.begin() + size, message.bytes.begin()),
         "a send did not land once and right");
  if (to_.is_shared) {
    fabric_.clock.after(random_.up_to(plan_.lateness), [this] { to_.machine.replenish(plan_.longest); });
  }
}

void Stream::check_end() const {
  expect(completed_ == plan_.messages, "a request never completed");
  expect(received_ == consumers_.size(), "a receive never completed");
  expect(executed_ == atomics_.size(), "an atomic never ran");
  expect(scratch_.bytes == scratch_model_, "overlapping RC writes landed out of order");
  for (const Message& message : messages_) {
    const Region* const target =
        message.request.operation == Operation::write ? message.remote : message.local;
    if (target == nullptr || message.request.operation == Operation::send) continue;
    expect(target->stored == message.length && target->bytes == message.bytes,
           "a byte landed twice, or wrong");
  }
}

}  // namespace metaroce::sim::test
