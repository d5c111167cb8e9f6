#define _GNU_SOURCE
#include "core/link/connection.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/link/sono-link.h"

// Nanoseconds between is_cancelled() calls or connection attempts.
static const int64_t kPollInterval = 10000000;

int connection_fail(Connection* self, int code, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(self->message, sizeof self->message, format, arguments);
  va_end(arguments);
  return code;
}

static int should_stop(const Connection* self, int64_t deadline) {
  return sono_get_time() >= deadline || (self->is_cancelled && self->is_cancelled(self->context));
}

static int poll_socket(const Connection* self, short events, int64_t deadline) {
  const int64_t remaining_ns = deadline - sono_get_time();
  struct timespec timeout = {0, remaining_ns < kPollInterval ? remaining_ns : kPollInterval};
  if (remaining_ns < 0) timeout.tv_nsec = 0;
  struct pollfd poll_fd = {self->socket, events, 0};
  return ppoll(&poll_fd, 1, &timeout, nullptr) > 0;
}

static int wait_for_events(Connection* self, short events, int64_t deadline) {
  while (!should_stop(self, deadline))
    if (poll_socket(self, events, deadline)) return SONO_LINK_OK;
  return connection_fail(self, SONO_LINK_TIMEOUT,
                         "the pipeline was not ready in time; increase the timeout, or reduce its load");
}

static int fail_disconnected(Connection* self) {
  return connection_fail(self, SONO_LINK_ABSENT, "the pipeline has disconnected; restart it");
}

static void close_descriptor(Connection* self) {
  if (self->descriptor >= 0) close(self->descriptor);
  self->descriptor = -1;
}

void connection_close(Connection* self) {
  if (self->socket >= 0) close(self->socket);
  self->socket = -1;
  self->is_connecting = 0;
  self->rx_bytes = 0;
  close_descriptor(self);
}

// Returns 0 or an errno value. After EINPROGRESS, keep the socket open and call again.
static int try_connect(Connection* self, int64_t deadline) {
  if (!self->is_connecting) {
    if (connect(self->socket, (const struct sockaddr*)&self->address.socket, self->address.length) == 0)
      return 0;
    if (errno != EINPROGRESS) return errno;
    self->is_connecting = 1;
  }
  if (!poll_socket(self, POLLOUT, 0) && wait_for_events(self, POLLOUT, deadline) != SONO_LINK_OK)
    return EINPROGRESS;
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(self->socket, SOL_SOCKET, SO_ERROR, &error, &length);
  self->is_connecting = 0;
  return error;
}

int connection_open(Connection* self, int64_t deadline, int should_retry) {
  while (true) {
    if (self->socket < 0)
      self->socket = socket(self->address.socket.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (self->socket < 0) return connection_fail(self, SONO_LINK_SYSTEM, "socket: %s", strerror(errno));
    const int error = try_connect(self, deadline);
    if (error == 0) break;
    if (error != EINPROGRESS) connection_close(self);
    if (!should_retry || should_stop(self, deadline))
      return connection_fail(
          self, SONO_LINK_ABSENT,
          "no pipeline is listening (%s); start one with sonoscannersrc and the same uri%s", strerror(error),
          connection_is_local(self) ? ", as the same user" : "");
    poll_socket(self, 0, deadline);  // sleeps for up to kPollInterval
  }
  if (!connection_is_local(self)) {
    sono_configure_tcp(self->socket);
  } else if (!sono_is_same_user(self->socket)) {
    connection_close(self);
    return connection_fail(self, SONO_LINK_REFUSED, "another user's process owns this uri; use another");
  }
  return SONO_LINK_OK;
}

int connection_send(Connection* self, const void* data, size_t bytes, size_t* sent_bytes, int has_more,
                    int64_t deadline) {
  while (*sent_bytes < bytes) {
    const ssize_t byte_count = send(self->socket, (const char*)data + *sent_bytes, bytes - *sent_bytes,
                                    MSG_NOSIGNAL | (has_more ? MSG_MORE : 0));
    if (byte_count > 0) {
      *sent_bytes += byte_count;
    } else if (errno == EAGAIN) {
      const int code = wait_for_events(self, POLLOUT, deadline);
      if (code != SONO_LINK_OK) return code;
    } else if (errno != EINTR) {
      return fail_disconnected(self);
    }
  }
  return SONO_LINK_OK;
}

static int fill_rx_buffer(Connection* self, size_t bytes, int64_t deadline) {
  while (self->rx_bytes < bytes) {
    // Sized for one descriptor; the kernel closes any others.
    alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
    struct iovec io_vector = {(char*)&self->rx_buffer + self->rx_bytes, bytes - self->rx_bytes};
    struct msghdr message = {
        .msg_iov = &io_vector, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    const ssize_t byte_count = recvmsg(self->socket, &message, MSG_CMSG_CLOEXEC);
    if (byte_count > 0) {
      self->rx_bytes += byte_count;
      const struct cmsghdr* cmsg = CMSG_FIRSTHDR(&message);
      if (cmsg && cmsg->cmsg_type == SCM_RIGHTS && cmsg->cmsg_len == sizeof control) {
        close_descriptor(self);
        memcpy(&self->descriptor, CMSG_DATA(cmsg), sizeof(int));
      }
    } else if (byte_count < 0 && errno == EAGAIN) {
      const int code = wait_for_events(self, POLLIN, deadline);
      if (code != SONO_LINK_OK) return code;
    } else if (byte_count == 0 || errno != EINTR) {
      return fail_disconnected(self);
    }
  }
  return SONO_LINK_OK;
}

int connection_receive(Connection* self, int64_t deadline) {
  if (self->rx_bytes == 0) close_descriptor(self);
  const SonoReply* reply = &self->rx_buffer.reply;
  int code = fill_rx_buffer(self, sizeof *reply, deadline);
  if (code != SONO_LINK_OK) return code;
  const int is_refused = reply->type == SONO_REPLY_REFUSED;
  if (memcmp(reply->magic, SONO_LINK_MAGIC, sizeof reply->magic) != 0 ||
      (is_refused && (reply->value < 0 || reply->value > SONO_MAX_REFUSAL_BYTES)))
    return connection_fail(self, SONO_LINK_REFUSED, "the peer is not a sonoscannersrc; check the uri");
  if (is_refused && (code = fill_rx_buffer(self, sizeof *reply + reply->value, deadline)) != SONO_LINK_OK)
    return code;
  self->rx_bytes = 0;
  if (!is_refused) return SONO_LINK_OK;
  return connection_fail(self, SONO_LINK_REFUSED, "the pipeline refused: %.*s", (int)reply->value,
                         self->rx_buffer.text);
}
