/* A library that makes each write of the program that loads it wait for DELAY_US microseconds. */
#include <sys/syscall.h>
#include <unistd.h>

#include "delay.h"

ssize_t write(int file, const void *bytes, size_t count) {
    usleep(DELAY_US);
    return syscall(SYS_write, file, bytes, count);
}
