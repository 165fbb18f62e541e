// All the JSON that the command reads and writes, in one file, since the library is slow to compile.
#pragma once

#include <span>
#include <string>

#include "tools/command/echo.hpp"
#include "tools/command/findings.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::command {

// Throws std::runtime_error, which says what is wrong with the text.
Process parse_report(const std::string& text);

// The same in TOML.
std::string to_json(const settings::Value& value);
std::string to_json(const settings::Explanation& explanation);
std::string to_json(const Figures& figures, std::span<const Finding> findings);
std::string to_json(std::span<const Echoes> planes);
std::string to_json(std::span<const Finding> findings);

}  // namespace metaroce::command
