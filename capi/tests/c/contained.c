/* With arguments, runs them as in a container: not root, with no right to ptrace, and with a /dev/shm of 64 MB.
 * With none, it is a PE that must still reach all its neighbours' memory with plain loads. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <shmem.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "check.h"

enum { USER = 1000, NO_NAMESPACES = 77, BYTES = 48 << 20 };

#define REFUSE(call) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)

static int put_text(const char *path, const char *format, int outside)
{
    FILE *file = fopen(path, "w");
    return file && fprintf(file, format, USER, outside) > 0 && fclose(file) == 0;
}

static int contain(char **command)
{
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  REFUSE(SYS_ptrace),
                                  REFUSE(SYS_process_vm_readv),
                                  REFUSE(SYS_process_vm_writev),
                                  REFUSE(SYS_pidfd_getfd),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const int user = geteuid(), group = getegid();
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 || !put_text("/proc/self/setgroups", "deny", 0) ||
        !put_text("/proc/self/uid_map", "%d %d 1", user) || !put_text("/proc/self/gid_map", "%d %d 1", group) ||
        mount("none", "/dev/shm", "tmpfs", 0, "size=64m") != 0)
        return NO_NAMESPACES;
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
    return execv(command[0], command);
}

int main(int argc, char **argv)
{
    static long word;
    struct iovec part = {&word, sizeof word};
    struct statvfs shm;
    char line[512];

    if (argc > 1)
        return contain(argv + 1);
    CHECK(geteuid() == USER && process_vm_readv(getpid(), &part, 1, &part, 1, 0) < 0 && errno == EPERM);
    /* Nor may one PE open another's descriptors through /proc. */
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);

    shmem_init();
    char *block = shmem_malloc(BYTES);
    CHECK(block != NULL);
    memset(block, shmem_my_pe() + 1, BYTES);
    word = shmem_my_pe() + 1;
    shmem_barrier_all();
    for (int pe = 0; pe < shmem_n_pes(); pe++) {
        const char *their_block = shmem_ptr(block, pe);
        const long *their_word = shmem_ptr(&word, pe);
        CHECK(their_block && their_word && their_block[BYTES - 1] == pe + 1 && *their_word == pe + 1);
    }
    CHECK(statvfs("/dev/shm", &shm) == 0 && shm.f_blocks * shm.f_frsize == 64 << 20 && shm.f_bfree == shm.f_blocks);
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        CHECK(!strstr(line, "libfabric") && !strstr(line, "libucp"));
    shmem_finalize();
    return 0;
}
