#include "tools/command/libraries.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace metaroce::command {
namespace {

struct Setting {
  std::string key;
  std::string value;
  std::string synonym;  // Another key for the same thing, if there is one.
};

struct Library {
  std::string prefix;  // A variable's name is this and a key.
  // A variable would override these. Open MPI's file for the whole machine is left out on purpose: Debian's
  // turns UCX off.
  std::vector<std::string> files;
  std::vector<Setting> settings;
};

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value ? value : "";
}

std::vector<Library> libraries() {
  const std::string home = variable("HOME");
  return {
      {"",
       {"/etc/ucx/ucx.conf", home + "/ucx.conf", variable("UCX_CONFIG_DIR") + "/ucx.conf", "ucx.conf"},
       // Naming what is not wanted leaves the transports that copy to and from a GPU.
       {{"UCX_TLS", "^tcp"}}},
      {"OMPI_MCA_",
       {home + "/.openmpi/mca-params.conf"},
       {{"pml", "ucx"}, {"osc", "ucx"}, {"opal_common_ucx_devices", "any", "pml_ucx_devices"}}},
      {"",
       {"/etc/nccl.conf", "/etc/rccl.conf", home + "/.nccl.conf", home + "/.rccl.conf",
        variable("NCCL_CONF_FILE")},
       {{"NCCL_IB_HCA", "metaroce_,mroce"},
        // With a peer-memory module loaded they would hand us GPU memory, and not survive the refusal.
        {"NCCL_NET_GDR_LEVEL", "LOC"}}},
  };
}

// Whether a file of KEY=VALUE lines has this key.
bool has_key(const std::string& path, const std::string& key) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::erase_if(line, [](char letter) { return letter == ' ' || letter == '\t'; });
    if (line.starts_with(key + '=')) return true;
  }
  return false;
}

bool is_set(const Library& library, const std::string& key) {
  return !key.empty() &&
         (std::getenv((library.prefix + key).c_str()) ||
          std::ranges::any_of(library.files, [&](const std::string& path) { return has_key(path, key); }));
}

// Adds the names of our variables to a list.
void list_in(Environment& environment, const char* list, char separator, const std::string& by_default) {
  std::string names = std::getenv(list) ? variable(list) : by_default;
  for (const auto& [name, value] : environment) {
    const bool is_listed = (separator + names + separator).find(separator + name + separator) != names.npos;
    if (is_listed || name.starts_with("OMPI_") || name.starts_with("PMIX_")) continue;
    if (!names.empty()) names += separator;
    names += name;
  }
  environment[list] = names;
}

// mpirun passes on only its own variables. Its public list of others, mca_base_env_list, would make every -x
// an error. So we use the list behind it in Open MPI 4, and PMIx's in Open MPI 5.
void pass_on_with_mpirun(Environment& environment) {
  list_in(environment, "OMPI_MCA_mca_base_env_list_internal", ';', "");
  list_in(environment, "PMIX_MCA_pmdl_ompi_include_envars", ',', "OMPI_*,OPAL_*");
}

}  // namespace

void add_library_settings(Environment& environment) {
  for (const Library& library : libraries()) {
    for (const auto& [key, value, synonym] : library.settings) {
      const std::string name = library.prefix + key;
      if (const char* const own = std::getenv(name.c_str())) {
        environment[name] = own;
      } else if (!is_set(library, key) && !is_set(library, synonym)) {
        environment[name] = value;
      }
    }
  }
  pass_on_with_mpirun(environment);
}

}  // namespace metaroce::command
