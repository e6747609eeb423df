/* Preloaded into a server, this makes each fork and the 200th sync of a file take 300 ms longer. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static void linger(void) { usleep(300000); }

__attribute__((constructor)) static void slow_down_forks(void) { pthread_atfork(linger, NULL, NULL); }

int fdatasync(int file) {
    static int calls;
    if (++calls == 200) linger();
    return syscall(SYS_fdatasync, file);
}
