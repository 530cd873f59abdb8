/* The floor for TCP: two processes that spin on a bare socket on loopback. Rows are named as in benches/host/bench.c. */

#include "floor.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

static int peer;
static char source[MIB], dest[MIB];

/* Sends and receives at once, so that two large sends do not block each other. */
static void move(size_t out, size_t in) {
    for (size_t sent = 0, received = 0; sent < out || received < in;) {
        ssize_t count = sent < out ? send(peer, source + sent, out - sent, MSG_DONTWAIT) : 0;
        CHECK(count >= 0 || errno == EAGAIN);
        sent += count > 0 ? count : 0;
        count = received < in ? recv(peer, dest + received, in - received, MSG_DONTWAIT) : 0;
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
    measure("sum 8 B", exchange, 8);
    measure("sum 4 KiB", exchange, 4096);
    measure("sum 1 MiB", exchange, MIB);
    measure("fcollect 1 MiB", exchange, MIB);
    measure("alltoall 1 MiB", exchange, MIB);
    CHECK(dest[MIB - 1] == 1);
    wait(NULL);
}
