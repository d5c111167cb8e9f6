// Non-blocking event descriptors and listening sockets.
#pragma once

#include <string>

#include "core/base/unique_fd.hpp"

namespace sono::link {

// Wakes a thread that is in poll().
class EventFd {
 public:
  EventFd();
  int get() const { return descriptor_.get(); }
  void notify() const;
  void clear() const;

 private:
  UniqueFd descriptor_;
};

class Listener {
 public:
  explicit Listener(const std::string& uri);  // shm://NAME or tcp://HOST:PORT

  int get() const { return socket_.get(); }
  bool is_local() const { return port_ == 0; }
  int get_port() const { return port_; }  // assigned by the kernel if the URI's port is 0
  UniqueFd accept() const;                // empty if no connection is pending

 private:
  UniqueFd socket_;
  int port_ = 0;
};

}  // namespace sono::link
