// Keeps a snapshot up to date from the kernel's notices, on a thread that moves no packets.
#pragma once

#include <functional>
#include <mutex>
#include <thread>

#include "transport/netdev/snapshot.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::netdev {

class Watcher {
 public:
  using Listener = std::function<void(const Snapshot&)>;

  // Throws os::Error.
  explicit Watcher(Choice choice);
  ~Watcher() { stop(); }

  Snapshot current();
  // `listener` gets each snapshot that differs from the one before. If it throws, it gets it again later.
  void start(Listener listener);
  void stop();
  // Chooses this interface too. If it exists, the listener has been told of it on return. Throws os::Error.
  void choose(const std::string& name);

 private:
  void run();
  void refresh(const Choice& choice);
  bool try_refresh();

  const Choice choice_;
  InterfaceWatch notices_{InterfaceWatch::Routes::too};
  os::Fd stop_;
  Listener listener_;
  std::mutex mutex_;  // Held while netlink is asked, and taken before any lock of the listener's.
  Snapshot current_;
  std::thread thread_;
};

}  // namespace metaroce::netdev
