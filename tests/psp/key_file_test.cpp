#include <fstream>

#include "tests/psp/ends.hpp"
#include "tests/support/catch.hpp"
#include "transport/os/error.hpp"

namespace metaroce::psp::test {
namespace {

std::string line_of(const KeyFile& file) {
  std::string line;
  std::getline(std::ifstream(file.path()), line);
  return line;
}

}  // namespace

TEST_CASE("a key file reads the same however an editor saved it") {
  const KeyFile file;
  const std::string line = line_of(file);
  const auto keys = read_key_file(file.path());
  for (const std::string& text :
       {line, line + "\r\n", "\xef\xbb\xbf" + line, "# ours\n\n  " + line + " \t\n\n"})
    CHECK(parse_keys(text) == keys);
  CHECK(parse_keys(line + "\n" + line_of(KeyFile())).size() == 2);
}

TEST_CASE("a key that is damaged anywhere is refused") {
  const std::string line = line_of(KeyFile());
  for (size_t at = 0; at < line.size(); ++at) {
    std::string changed = line;
    changed[at] = changed[at] == '0' ? '2' : '0';
    CHECK_THROWS_AS(parse_keys(changed), os::Error);
    CHECK_THROWS_AS(parse_keys(line.substr(0, at)), os::Error);
  }
}

TEST_CASE("a key file is private, and is never overwritten") {
  using std::filesystem::perms;
  const KeyFile file;
  const std::string line = line_of(file);
  CHECK(std::filesystem::status(file.path()).permissions() == (perms::owner_read | perms::owner_write));
  CHECK_THROWS_AS(create_key_file(file.path()), os::Error);
  CHECK(line_of(file) == line);
  permissions(std::filesystem::path(file.path()), perms::group_read, std::filesystem::perm_options::add);
  CHECK_THROWS_WITH(read_key_file(file.path()), Catch::Contains("chmod 600"));
}

}  // namespace metaroce::psp::test
