#include "tools/command/arguments.hpp"

#include <CLI/CLI.hpp>
#include <iostream>
#include <type_traits>

namespace metaroce::command {

Arguments::Arguments(const std::string& subcommand, const std::string& summary,
                     std::vector<std::string> words)
    : subcommand_(subcommand),
      words_(std::move(words)),
      app_(std::make_unique<CLI::App>(summary, "metaroce " + subcommand)) {}

Arguments::~Arguments() = default;

void Arguments::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

template <class T>
void Arguments::option(const std::string& names, T& value, const std::string& help) {
  CLI::Option* const added = app_->add_option(names, value, help);
  if (!names.starts_with('-')) {
    added->required(!std::is_same_v<T, std::vector<std::string>>);
  } else if constexpr (std::is_arithmetic_v<T>) {
    added->capture_default_str();
  } else {
    added->allow_extra_args(false);  // A list takes one word each time that it is named.
  }
}

template void Arguments::option(const std::string&, unsigned&, const std::string&);
template void Arguments::option(const std::string&, double&, const std::string&);
template void Arguments::option(const std::string&, std::string&, const std::string&);
template void Arguments::option(const std::string&, std::vector<std::string>&, const std::string&);

void Arguments::parse() {
  try {
    app_->parse(std::vector(words_.rbegin(), words_.rend()));
  } catch (const CLI::Success& help) {
    throw Exit{app_->exit(help)};
  } catch (const CLI::ParseError& error) {
    refuse(error.what());
  }
}

std::vector<std::string> Arguments::parse_until_program() {
  app_->prefix_command()->footer("The options are followed by: -- PROGRAM [ARGUMENT]...");
  parse();
  std::vector<std::string> rest = app_->remaining();
  if (!rest.empty() && rest.front() == "--") {
    rest.erase(rest.begin());
  } else if (!rest.empty() && rest.front().starts_with('-')) {
    refuse("unknown option " + rest.front());
  }
  if (rest.empty()) refuse("no program was named");
  return rest;
}

void Arguments::refuse(const std::string& reason) const {
  std::cerr << app_->get_name() << ": " << reason << "; see `" << app_->get_name() << " --help`\n";
  throw Exit{usage_status};
}

}  // namespace metaroce::command
