#include "core/link/socket.hpp"

#include <netinet/in.h>
#include <sys/eventfd.h>

#include <cstring>

#include "core/base/error.hpp"
#include "core/link/wire.h"

namespace sono::link {

EventFd::EventFd() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!descriptor_) fail(Fault::memory, "eventfd failed: ", std::strerror(errno), "; raise ulimit -n");
}

void EventFd::notify() const { eventfd_write(get(), 1); }

void EventFd::clear() const {
  eventfd_t event_count = 0;
  eventfd_read(get(), &event_count);
}

Listener::Listener(const std::string& uri) {
  constexpr int kBacklog = 16, kEnabled = 1;
  SonoAddress address;
  if (const char* error_text = sono_address_parse(uri.c_str(), &address))
    fail(Fault::settings, "the uri \"", uri, "\" ", error_text);
  auto* name = reinterpret_cast<sockaddr*>(&address.socket);
  socket_ = UniqueFd(socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket_) setsockopt(get(), SOL_SOCKET, SO_REUSEADDR, &kEnabled, sizeof kEnabled);
  if (!socket_ || bind(get(), name, address.length) != 0 || listen(get(), kBacklog) != 0) {
    const int error = errno;
    fail(Fault::settings, "cannot listen on ", uri, ": ", std::strerror(error),
         error == EADDRINUSE ? "; stop the program that listens there, or choose another name or port"
                             : "; use a local address and a port above 1023");
  }
  if (name->sa_family == AF_UNIX) return;
  getsockname(get(), name, &address.length);
  port_ = ntohs(reinterpret_cast<sockaddr_in*>(name)->sin_port);  // sin6_port has the same offset
}

UniqueFd Listener::accept() const {
  UniqueFd peer(accept4(get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (peer && !is_local()) sono_configure_tcp(peer.get());
  return peer;
}

}  // namespace sono::link
