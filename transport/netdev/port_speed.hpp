// Verbs gives a speed as a number of lanes times the speed of one.
#pragma once

#include <algorithm>
#include <array>

#include "transport/netdev/interfaces.hpp"

namespace metaroce::netdev {

struct PortSpeed {
  uint32_t mbps;
  uint8_t width;  // Both as verbs codes them.
  uint8_t lane;
  const char* text;  // As in sysfs.
};

// The nearest below that of all planes together.
inline PortSpeed port_speed(const Interface& interface, size_t planes) {
  constexpr auto speeds = std::to_array<PortSpeed>({{2'500, 1, 1, "2.5 Gb/sec (1X SDR)"},
                                                    {10'000, 1, 4, "10 Gb/sec (1X QDR)"},
                                                    {25'000, 1, 32, "25 Gb/sec (1X EDR)"},
                                                    {40'000, 2, 4, "40 Gb/sec (4X QDR)"},
                                                    {50'000, 1, 64, "50 Gb/sec (1X HDR)"},
                                                    {100'000, 2, 32, "100 Gb/sec (4X EDR)"},
                                                    {200'000, 2, 64, "200 Gb/sec (4X HDR)"},
                                                    {400'000, 2, 128, "400 Gb/sec (4X NDR)"},
                                                    {800'000, 4, 128, "800 Gb/sec (8X NDR)"}});
  // For a virtual link, about what one thread moves.
  constexpr uint32_t software_mbps = 25'000;
  const uint64_t mbps =
      interface.speed_mbps != 0 ? interface.speed_mbps * std::max<size_t>(planes, 1) : software_mbps;
  PortSpeed speed = speeds.front();
  for (const PortSpeed& faster : speeds) speed = faster.mbps <= mbps ? faster : speed;
  return speed;
}

}  // namespace metaroce::netdev
