#include "provider/backend.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>

#include "provider/callbacks.hpp"
#include "provider/refusal.hpp"

namespace metaroce::provider {

shim::Binding binding_of(const ibv_device& device) {
  const std::string path = device.ibdev_path + std::string("/backend");
  std::string text(2 * PATH_MAX, '\0');
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) check(errno == ENOENT ? ENODEV : errno);
  const ssize_t size = read(file, text.data(), text.size());
  close(file);
  if (size <= 0) check(EIO);
  text.resize(size);
  return shim::Binding::parse(text);
}

metaroce_shim_ops ops_of(const shim::Binding& binding) {
  if (binding.backend == shim::built_in) return *metaroce_shim_backend(METAROCE_SHIM_VERSION);
  try {
    return shim::load(binding.backend);
  } catch (const shim::Unusable& fault) {
    warn(fault.what());
    throw os::Error(ENODEV);
  }
}

}  // namespace metaroce::provider
