// Whatever happens to the packets between two ends with a key, nothing is taken that the other did not send,
// and nothing twice.
#include <set>

#include "tests/fuzz/input.hpp"
#include "tests/psp/ends.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::fuzz {

void run(Input input) {
  using namespace psp::test;
  static const KeyFile keys;
  End a(keys, 1), b(keys, 2);
  std::set<std::string> posted;
  core::Time now(std::chrono::seconds(1000));
  for (int step = 0; step < 64 && !input.empty(); ++step) {
    const bool is_forward = input.below(2) == 0;
    End &from = is_forward ? a : b, &to = is_forward ? b : a;
    const size_t action = input.below(8);
    if (action == 0) from.post(to, *posted.insert(std::to_string(step)).first);
    if (action == 1) now += std::chrono::milliseconds(input.byte() * input.byte());
    if (action >= 2 && !from.sent.empty()) {
      Packet packet = from.sent[from.sent.size() - 1 - input.below(from.sent.size())];
      if (action == 2) packet.resize(1 + input.below(600));
      for (size_t changes = action == 3 ? input.below(8) : 0; changes != 0; --changes)
        packet[input.below(packet.size())] = std::byte{input.byte()};
      if (packet.size() > protection::mcrc_size && !psp::has_psp_header(packet)) protection::seal(packet);
      to.receive(packet);
    }
    for (const std::string& text : std::exchange(to.received, {}))
      expect(posted.erase(text) == 1, "a packet was forged or replayed");
    a.serve(now);
    b.serve(now);
  }
}

}  // namespace metaroce::fuzz
