#include "transport/metaroce/tag.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::protocol {

void Tag::start() {
  if (state_ == State::reset) state_ = State::working;
}

void Tag::settle() {
  if (state_ == State::error) {
    requester.flush();
    responder.flush();
    if (responder.responses().is_broken()) responder.responses().clear();
  } else if (!requester.retire()) {
    fail(Failure::work);
  } else if (const auto failure = responder.advance()) {
    fail(*failure);
  }
}

void Tag::fail(Failure failure) {
  const bool is_new = std::exchange(state_, State::error) != State::error;
  // The peer's earlier reads are still answered, so that its error falls on the request that earned it.
  if (failure == Failure::asked || failure == Failure::fatal) responder.responses().clear();
  if (is_new) static_cast<void>(requester.retire());
  settle();
  if (is_new) host_.failed(failure);
}

void Tag::reset() {
  state_ = State::reset;
  has_refused = false;
  restarted_at = Time::min();
  requester.clear();
  responder.clear();
  responder.responses().clear();
}

Tag& Tags::add(std::unique_ptr<Tag> tag) {
  const size_t number = tag->number();
  by_number_.resize(std::max(by_number_.size(), number + 1));
  all_.push_back(tag.get());
  by_number_[number] = std::move(tag);
  return *all_.back();
}

void Tags::remove(uint8_t number) {
  by_number_[number]->reset();
  std::erase(all_, by_number_[number].get());
  by_number_[number].reset();
}

}  // namespace metaroce::protocol
