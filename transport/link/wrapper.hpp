#pragma once

#include <memory>

#include "transport/link/link.hpp"

namespace metaroce::link {

// A link that does what another does. Derive from it to change a part of that.
class LinkWrapper : public Link {
 public:
  explicit LinkWrapper(std::unique_ptr<Link> inner) : inner_(std::move(inner)) {}

  Buffer take(const Destination& to, size_t stride) override { return inner_->take(to, stride); }
  void send(const Batch& batch) override { inner_->send(batch); }
  void arrived(uint32_t ticket, uint32_t packets) override { inner_->arrived(ticket, packets); }
  void flush() override { inner_->flush(); }
  uint16_t source_port(const wire::Route& route) override { return inner_->source_port(route); }
  std::span<const Batch> receive() override { return inner_->receive(); }
  int descriptor() const override { return inner_->descriptor(); }
  bool may_sleep() override { return inner_->may_sleep(); }
  bool trim() override { return inner_->trim(); }
  void hand_on(const wire::Route& route, std::span<const std::byte> packet) override {
    inner_->hand_on(route, packet);
  }
  wire::Framing framing() const override { return inner_->framing(); }
  void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) override {
    inner_->set_snapshot(snapshot);
  }
  std::shared_ptr<void> add_plane(const wire::Address& local) override { return inner_->add_plane(local); }
  void require(const netdev::Interface& interface) const override { inner_->require(interface); }
  Counters counters() const override { return inner_->counters(); }

 protected:
  Link& inner() { return *inner_; }

 private:
  std::unique_ptr<Link> inner_;
};

}  // namespace metaroce::link
