#pragma once

#include <cstdint>

namespace metaroce::sim::test {

// Runs a QP whose packets are altered on the way, with a good mCRC, while its memory comes and goes.
// Throws std::logic_error if the core spins, strays outside a key, or loses or repeats a completion.
void run_nonsense(uint64_t seed, bool is_traced);

}  // namespace metaroce::sim::test
