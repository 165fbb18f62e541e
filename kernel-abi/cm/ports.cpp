#include "kernel-abi/cm/ports.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <string>

#include "kernel-abi/cm/random.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::cm {
namespace {

using kernel_abi::fail;

constexpr unsigned first_ephemeral = 32768;
constexpr unsigned ephemeral_count = 28160;

// A socket that has taken or reached `name`. None: it is held, or nobody holds it.
os::Fd try_name(decltype(os::bind_to) call, const std::string& name) {
  os::Fd fd = call("metaroce/cm/" + name, SOCK_DGRAM);
  if (!fd && errno != EADDRINUSE && errno != ECONNREFUSED) fail();
  return fd;
}

std::string name_of(Space space, const Endpoint& endpoint) {
  constexpr std::array spaces{"tcp/", "udp/", "ib/", "ipoib/"};
  return spaces.at(static_cast<size_t>(space)) + endpoint.address.to_string() + '/' +
         std::to_string(endpoint.port);
}

Ports::Claim try_port(Space space, uint16_t port, std::span<const wire::Address> addresses,
                      std::span<const wire::Address> overlapping) {
  auto held = std::make_shared<std::vector<os::Fd>>();
  for (const wire::Address& address : addresses) {
    if (!held->emplace_back(try_name(os::bind_to, name_of(space, {address, port})))) return nullptr;
  }
  // Taking comes before looking, so of two processes in a race at least one sees the other.
  for (const wire::Address& address : overlapping) {
    if (try_name(os::connect_to, name_of(space, {address, port}))) return nullptr;
  }
  return held;
}

// The first ephemeral multiple of `step` that `take` accepts, from a random start.
uint16_t search(unsigned step, auto take) {
  const unsigned start = random_number() % (ephemeral_count / step) * step;
  for (unsigned offset = 0; offset < ephemeral_count; offset += step) {
    const uint16_t port = first_ephemeral + (start + offset) % ephemeral_count;
    if (take(port)) return port;
  }
  fail(EADDRNOTAVAIL);
}

}  // namespace

Ports::Claim Ports::bind(Space space, uint16_t& port, std::span<const wire::Address> addresses,
                         std::span<const wire::Address> overlapping) {
  Claim claim;
  const auto take = [&](uint16_t each) {
    return (claim = try_port(space, each, addresses, overlapping)) != nullptr;
  };
  if (port == 0) {
    port = search(1, take);
  } else if (!take(port)) {
    fail(EADDRINUSE);
  }
  return claim;
}

os::Fd Ports::announce(Space space, const Endpoint& listener) {
  return try_name(os::bind_to, "listening/" + name_of(space, listener));
}

Ports::Claim Ports::lend(uint16_t& port) {
  auto block = std::ranges::find_if(blocks_, [](const auto& each) { return !each.second.lent.all(); });
  if (block == blocks_.end()) {
    os::Fd name;
    const uint16_t first = search(block_size, [&](uint16_t each) {
      name = try_name(os::bind_to, "block/" + std::to_string(each));
      return static_cast<bool>(name);
    });
    block = blocks_.emplace(first, Block{std::move(name)}).first;
  }
  unsigned index = 0;
  while (block->second.lent[index]) ++index;
  block->second.lent.set(index);
  port = block->first + index;
  return {this, [block, index](Ports* ports) {
            if (block->second.lent.reset(index).none()) ports->blocks_.erase(block);
          }};
}

}  // namespace metaroce::cm
