#include "shim/loader.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <string_view>

namespace metaroce::shim {
namespace {

struct Entry {
  const char* name;
  bool is_present;
};

void require_all(const std::string& file, std::initializer_list<Entry> entries) {
  const auto* const missing = std::ranges::find(entries, false, &Entry::is_present);
  if (missing == entries.end()) return;
  throw Unusable(file + " lacks the entry `" + missing->name + "`; ask its vendor for a complete back end");
}

void require_all_or_none(const std::string& file, std::initializer_list<Entry> entries) {
  if (std::ranges::any_of(entries, &Entry::is_present)) require_all(file, entries);
}

// It becomes part of a device's name.
bool is_plain(std::string_view name) {
  return !name.empty() && name.size() < 32 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == std::string_view::npos;
}

void check(const std::string& file, const metaroce_shim_ops& ops) {
#define ENTRY(name) \
  Entry { #name, ops.name != nullptr }
  require_all(
      file,
      {ENTRY(name),       ENTRY(probe),      ENTRY(open),       ENTRY(close),           ENTRY(query_limits),
       ENTRY(query_port), ENTRY(alloc_pd),   ENTRY(free_pd),    ENTRY(register_region), ENTRY(free_region),
       ENTRY(create_cq),  ENTRY(destroy_cq), ENTRY(poll_cq),    ENTRY(arm_cq),          ENTRY(create_qp),
       ENTRY(modify_qp),  ENTRY(query_qp),   ENTRY(destroy_qp), ENTRY(post_send),       ENTRY(post_recv)});
  require_all_or_none(file, {ENTRY(alloc_window), ENTRY(free_window)});
  require_all_or_none(file, {ENTRY(create_srq), ENTRY(modify_srq), ENTRY(query_srq), ENTRY(destroy_srq),
                             ENTRY(post_srq_recv)});
  require_all_or_none(file, {ENTRY(bind_service), ENTRY(unbind_service)});
  require_all_or_none(file, {ENTRY(list_counters), ENTRY(read_counter)});
#undef ENTRY
  if (!is_plain(ops.name))
    throw Unusable(file + " must have a name of 1 to 31 lower-case letters and digits");
}

}  // namespace

metaroce_shim_ops load(const std::string& file) {
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) throw Unusable(std::string(dlerror()) + "; mend the setting `backends`");
  const auto table_for =
      reinterpret_cast<decltype(&metaroce_shim_backend)>(dlsym(library, "metaroce_shim_backend"));
  dlclose(library);
  if (table_for == nullptr) {
    throw Unusable(file + " does not define `metaroce_shim_backend`; mend the setting `backends`");
  }

  const metaroce_shim_ops* const given = table_for(METAROCE_SHIM_VERSION);
  if (given == nullptr || given->version != METAROCE_SHIM_VERSION) {
    throw Unusable(file + " is for " +
                   (given ? "version " + std::to_string(given->version) : "another version") +
                   " of the shim, not " + std::to_string(METAROCE_SHIM_VERSION) +
                   "; build it again with this metaroce_shim.h");
  }
  metaroce_shim_ops ops{};
  std::memcpy(&ops, given, std::min<size_t>(given->size - given->size % sizeof(void*), sizeof ops));
  check(file, ops);
  return ops;
}

Binding Binding::parse(const std::string& text) {
  Binding binding;
  size_t start = 0;
  for (std::string* field : {&binding.backend, &binding.interface, &binding.beneath}) {
    const size_t end = std::min(text.find('\n', start), text.size());
    *field = text.substr(start, end - start);
    start = std::min(end + 1, text.size());
  }
  return binding;
}

}  // namespace metaroce::shim
