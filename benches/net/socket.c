/* The floor for TCP: two processes that spin on a bare socket on loopback. Rows are named as in benches/host/bench.c. */

#include "floor.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

static int peer;
static long source[MIB / sizeof(long)], dest[MIB / sizeof(long)], own[MIB / sizeof(long)];

/* Sends and receives at once, so that two large sends do not block each other. */
static void move(size_t out, size_t in) {
    for (size_t sent = 0, received = 0; sent < out || received < in;) {
        ssize_t count = sent < out ? send(peer, (char *)source + sent, out - sent, MSG_DONTWAIT) : 0;
        CHECK(count >= 0 || errno == EAGAIN);
        sent += count > 0 ? count : 0;
        count = received < in ? recv(peer, (char *)dest + received, in - received, MSG_DONTWAIT) : 0;
        CHECK(count > 0 || received == in || (count < 0 && errno == EAGAIN));
        received += count > 0 ? count : 0;
    }
}

static void round_trip(long reps, size_t size) {
    while (reps--)
        if (me == 0)
            move(size, 0), move(0, 8);
        else
            move(0, size), move(8, 0);
}

static void exchange(long reps, size_t size) {
    while (reps--) move(size, size);
}

/* Two PEs can share the additions, but each must do half. */
static void sum(long reps, size_t size) {
    while (reps--) {
        move(size, size);
        for (size_t i = 0; i < size / 2 / sizeof(long); i++) dest[i] += source[i];
    }
}

/* A PE's own block is copied. */
static void gather(long reps, size_t size) {
    while (reps--) {
        memcpy(own, source, size);
        __asm__ volatile("" ::"r"(own) : "memory");
        move(size, size);
    }
}

static void broadcast(long reps, size_t size) {
    while (reps--) move(me ? 0 : size, me ? size : 0), move(8, 8);
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK(bind(listener, any, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, any, &size) == 0);
    split();
    peer = me ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    CHECK((me == 0 || connect(peer, any, size) == 0) && setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    memset(source, 1, MIB);

    measure("put 8 B + quiet", round_trip, 8);
    measure("get 8 B", round_trip, 8);
    measure("fetch-add", round_trip, 8);
    measure("flag round trip", round_trip, 8);
    measure("strided put 1024 x 8 B", round_trip, 8192);
    measure("put 4 KiB + quiet", round_trip, 4096);
    measure("put 1 MiB + quiet", round_trip, MIB);
    measure("barrier", exchange, 8);
    measure("sum 8 B", sum, 8);
    measure("sum 4 KiB", sum, 4096);
    measure("sum 1 MiB", sum, MIB);
    measure("broadcast + barrier 8 B", broadcast, 8);
    measure("broadcast + barrier 1 MiB", broadcast, MIB);
    measure("fcollect 1 MiB", gather, MIB);
    measure("alltoall 1 MiB", gather, MIB);
    CHECK(memcmp(dest, source, MIB) == 0);
    wait(NULL);
}
