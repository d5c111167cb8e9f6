#include "core/link/acceptor.hpp"

#include <sys/epoll.h>

#include <array>
#include <cstring>

#include "core/base/error.hpp"
#include "core/link/key.hpp"
#include "core/link/wire.h"

namespace sono::link {
namespace {

constexpr size_t kMaxPendingPeers = 64;
constexpr const char* kMissingKey =
    "it sent no key, and this source requires one; pass it to the producer, or set " SONO_KEY_VARIABLE
    " there";
constexpr const char* kWrongKey = "it sent a wrong key; use the same one at both ends";

}  // namespace

Acceptor::Acceptor(const std::string& uri, std::string key, double timeout, RejectCallback on_reject)
    : listener_(uri),
      key_(std::move(key)),
      timeout_nanoseconds_(static_cast<int64_t>(timeout * 1e9)),
      on_reject_(std::move(on_reject)),
      epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) fail(Fault::memory, "epoll_create1 failed: ", std::strerror(errno), "; raise ulimit -n");
  watch_descriptor(listener_.get());
}

void Acceptor::watch_descriptor(int descriptor) const {
  epoll_event event{.events = EPOLLIN};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event);
}

UniqueFd Acceptor::accept() {
  UniqueFd socket = listener_.accept();
  if (key_.empty()) return socket;
  if (socket) {
    watch_descriptor(socket.get());
    pending_peers_.push_back({std::move(socket), sono_get_time() + timeout_nanoseconds_});
  }
  if (pending_peers_.size() > kMaxPendingPeers) pending_peers_.front().deadline = 0;
  for (auto peer = pending_peers_.begin(); peer != pending_peers_.end();) {
    const KeyStatus status = receive_key(*peer);
    if (status == KeyStatus::pending) {
      ++peer;
      continue;
    }
    UniqueFd peer_socket = std::move(peer->socket);
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, peer_socket.get(), nullptr);
    peer = pending_peers_.erase(peer);
    if (status == KeyStatus::accepted) return peer_socket;
  }
  return UniqueFd();
}

// Never reads beyond the key message. Calls on_reject_ on failure, unless `peer` has disconnected.
Acceptor::KeyStatus Acceptor::receive_key(PendingPeer& peer) const {
  const auto reject = [&](const char* reason) {
    on_reject_(peer.socket, reason);
    return KeyStatus::rejected;
  };
  while (true) {
    SonoTextHeader header{};
    if (peer.key_message.size() >= sizeof header) {
      if (!peer.key_message.starts_with(SONO_KEY_MAGIC)) return reject(kMissingKey);
      std::memcpy(&header, peer.key_message.data(), sizeof header);
      if (header.text_bytes > SONO_MAX_TEXT_BYTES) return reject(kWrongKey);
    }
    const size_t missing_bytes = sizeof header + header.text_bytes - peer.key_message.size();
    if (missing_bytes == 0)
      return matches_key(peer.key_message.substr(sizeof header), key_) ? KeyStatus::accepted
                                                                       : reject(kWrongKey);
    std::array<char, SONO_MAX_TEXT_BYTES> buffer{};
    const ssize_t byte_count = recv(peer.socket.get(), buffer.data(), missing_bytes, 0);
    if (byte_count == 0 || (byte_count < 0 && errno != EAGAIN && errno != EINTR)) return KeyStatus::rejected;
    if (byte_count < 0) return sono_get_time() < peer.deadline ? KeyStatus::pending : reject(kMissingKey);
    peer.key_message.append(buffer.data(), byte_count);
  }
}

}  // namespace sono::link
