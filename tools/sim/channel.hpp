// What a workload needs of a transport, so that the same one runs over MetaRoCE and over its rival.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace metaroce::sim {

// A connection that carries writes one way.
class Channel {
 public:
  virtual ~Channel() = default;
  virtual void write(uint32_t bytes) = 0;

  // Called for each write, in an event of its own, so it may write again or destroy the channel.
  std::function<void(bool has_succeeded)> on_completion;
};

class Transport {
 public:
  virtual ~Transport() = default;
  virtual std::unique_ptr<Channel> open(uint32_t from, uint32_t to) = 0;
  // Of the data packets sent so far.
  virtual double resent_share() const = 0;
};

}  // namespace metaroce::sim
