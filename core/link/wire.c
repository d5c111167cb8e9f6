#define _GNU_SOURCE
#include "core/link/wire.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { kMaxNameBytes = 64, kMaxHostBytes = 255, kMaxPort = 65535 };

// The address is in Linux's abstract namespace, so no socket file remains after the process exits.
static const char* parse_name(const char* name, SonoAddress* address) {
  if (!*name || strlen(name) > kMaxNameBytes) return "needs a name of 1 to 64 bytes, as in shm://scanner";
  struct sockaddr_un* unix_addr = (struct sockaddr_un*)&address->socket;
  unix_addr->sun_family = AF_UNIX;
  const int length =
      snprintf(unix_addr->sun_path + 1, sizeof unix_addr->sun_path - 1, "sono/%u/%s", geteuid(), name);
  address->length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
  return nullptr;
}

static const char* parse_host(const char* text, SonoAddress* address) {
  const char* colon = strrchr(text, ':');
  char* end = nullptr;
  const long port = colon ? strtol(colon + 1, &end, 10) : -1;
  if (port < 0 || port > kMaxPort || end == colon + 1 || (*end && strcmp(end, "/") != 0))
    return "needs a port from 0 to 65535, as in tcp://127.0.0.1:5600";
  const int has_brackets = colon - text >= 2 && *text == '[' && colon[-1] == ']';
  const size_t host_length = colon - text - 2 * has_brackets;
  if (host_length > kMaxHostBytes) return "has a host name of more than 255 bytes";
  char host[kMaxHostBytes + 1] = "127.0.0.1", service[8];
  if (host_length) snprintf(host, sizeof host, "%.*s", (int)host_length, text + has_brackets);
  snprintf(service, sizeof service, "%ld", port);

  const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo* results = nullptr;
  if (getaddrinfo(host, service, &hints, &results) != 0) return "has a host name that cannot be resolved";
  // Both ends prefer IPv4, so that they select the same address for a host name that has several.
  const struct addrinfo* entry = results;
  while (entry && entry->ai_family != AF_INET) entry = entry->ai_next;
  if (!entry) entry = results;
  memcpy(&address->socket, entry->ai_addr, entry->ai_addrlen);
  address->length = entry->ai_addrlen;
  freeaddrinfo(results);
  return nullptr;
}

const char* sono_address_parse(const char* uri, SonoAddress* address) {
  const size_t scheme_length = strlen("shm://");
  memset(address, 0, sizeof *address);
  if (strncmp(uri, "shm://", scheme_length) == 0) return parse_name(uri + scheme_length, address);
  if (strncmp(uri, "tcp://", scheme_length) == 0) return parse_host(uri + scheme_length, address);
  return "must be shm://NAME or tcp://HOST:PORT";
}

int sono_is_same_user(int socket) {
  struct ucred peer_cred;
  socklen_t length = sizeof peer_cred;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer_cred, &length) == 0 && peer_cred.uid == geteuid();
}

void sono_configure_tcp(int socket) {
  const int enable = 1, idle_seconds = 2, probe_count = 3;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &enable, sizeof enable);
  setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &enable, sizeof enable);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &idle_seconds, sizeof idle_seconds);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &probe_count, sizeof probe_count);
}

int64_t sono_get_time(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
