// Keys as users spell and misspell them.
#pragma once

#include <string>
#include <string_view>

namespace metaroce::settings {

constexpr std::string_view variable_prefix = "METAROCE_";

std::string variable_for(const std::string& key);
// The key that `name` is, or is a slip for. Empty if there is none.
std::string nearest_key(const std::string& name);
// What a user wrote, made fit for a message of one line.
std::string excerpt(std::string text, size_t limit = 80);

}  // namespace metaroce::settings
