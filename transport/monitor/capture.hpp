// A pcapng file of a process's packets, which takes no privilege to write.
#pragma once

#include <memory>

#include "transport/link/link.hpp"
#include "transport/monitor/output_file.hpp"

namespace metaroce::monitor {

// Throws os::Error.
OutputFile open_capture(const std::string& name);

// Records all that passes through `link`, inside headers that it makes itself. `file` must outlive it.
std::unique_ptr<link::Link> with_capture(std::unique_ptr<link::Link> link, const OutputFile& file,
                                         uint16_t port);

}  // namespace metaroce::monitor
