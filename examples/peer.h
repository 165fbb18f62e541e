/* What the examples share, and none of it is RDMA: stopping on an error, and talking to the peer over TCP. */
#ifndef PEER_H
#define PEER_H

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PEER_PORT "18515"

#define MUST(condition) ((errno = 0, (condition)) ? (void)0 : fail(#condition))

static inline void fail(const char* what) {
  fprintf(stderr, "failed: %s%s%s\n", what, errno ? ": " : "", errno ? strerror(errno) : "");
  exit(1);
}

/* Connects to `server`, or with none waits for a client. */
static inline int meet(const char* server) {
  const struct addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  struct addrinfo* address = NULL;
  MUST(getaddrinfo(server, PEER_PORT, &hints, &address) == 0);
  const int own = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  int peer = own;
  if (server) {
    MUST(connect(own, address->ai_addr, address->ai_addrlen) == 0);
  } else {
    MUST(setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    MUST(bind(own, address->ai_addr, address->ai_addrlen) == 0 && listen(own, 1) == 0);
    peer = accept(own, NULL, NULL);
    MUST(peer >= 0 && close(own) == 0);
  }
  freeaddrinfo(address);
  return peer;
}

/* Both hosts must have the same byte order. */
static inline void swap(int peer, const void* ours, void* theirs, size_t size) {
  MUST(send(peer, ours, size, MSG_NOSIGNAL) == (ssize_t)size);
  MUST(recv(peer, theirs, size, MSG_WAITALL) == (ssize_t)size);
}

/* Returns once the peer has come as far. */
static inline void wait_for(int peer) {
  char byte = 0;
  swap(peer, &byte, &byte, 1);
}

#endif
