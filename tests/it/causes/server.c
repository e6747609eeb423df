/* A server that answers every read with PONG, after work whose cost is known. Each connection has a thread.
   EXTRA_WORK adds a function that costs half as much again, and SUFFIX renames the first as a compiler might. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef SUFFIX
#define SUFFIX ""
#endif
#define SPIN(steps) for (long step = 0; step < (steps); step++) { state = state * 3 + 1; __asm__ volatile("" : "+r"(state)); }

static unsigned long usual_work(unsigned long state) __asm__("usual_work" SUFFIX);
__attribute__((noipa)) static unsigned long usual_work(unsigned long state) { SPIN(200000); return state; }
__attribute__((noipa, unused)) static unsigned long extra_work(unsigned long state) { SPIN(100000); return state; }

__attribute__((noipa)) static unsigned long pingCommand(unsigned long state) {
#ifdef EXTRA_WORK
    state = extra_work(state);
#endif
    return usual_work(state) + 1;
}

static void *serve(void *argument) {
    int client = (long)argument;
    char request[4096];
    for (unsigned long state = 1; read(client, request, sizeof request) > 0;) {
        state = pingCommand(state);
        if (write(client, "+PONG\r\n", 7) < 0) break;
    }
    close(client);
    return NULL;
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {AF_INET, htons(atoi(arguments[count - 1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) return 1;
    for (pthread_t thread;;) {
        pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
        pthread_detach(thread);
    }
}
