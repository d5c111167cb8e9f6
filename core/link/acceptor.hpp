// Accepts connections and, if a key is required, returns only those whose first message has that key.
//
// No call blocks, so an unauthenticated peer cannot delay an authenticated producer.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <string>

#include "core/link/socket.hpp"

namespace sono::link {

class Acceptor {
 public:
  using RejectCallback = std::function<void(const UniqueFd& peer, const std::string& reason)>;

  // An empty `key` disables authentication. A peer must send the key within `timeout` seconds.
  Acceptor(const std::string& uri, std::string key, double timeout, RejectCallback on_reject);

  const Listener& get_listener() const { return listener_; }
  int get_poll_descriptor() const { return epoll_.get(); }            // readable when accept() has work
  bool has_pending_peers() const { return !pending_peers_.empty(); }  // only accept() expires them
  UniqueFd accept();                                                  // empty if no peer is ready

 private:
  struct PendingPeer {
    UniqueFd socket;
    int64_t deadline;
    std::string key_message;  // the bytes received so far
  };
  enum class KeyStatus { pending, accepted, rejected };

  void watch_descriptor(int descriptor) const;
  KeyStatus receive_key(PendingPeer& peer) const;

  Listener listener_;
  std::string key_;
  int64_t timeout_nanoseconds_;
  RejectCallback on_reject_;
  UniqueFd epoll_;
  std::list<PendingPeer> pending_peers_;  // oldest first
};

}  // namespace sono::link
