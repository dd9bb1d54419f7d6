// Programs whose calls are known. Each calls `probe` from known stacks, and most then crash.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
// After a call, it keeps that from becoming a jump.
#define STAY asm volatile("")

static jmp_buf landing;
static sigjmp_buf signal_landing;
static volatile int *volatile nowhere, dives;

FUNCTION void probe(void) { STAY; }
FUNCTION void boom(void) { *nowhere = 1; }

FUNCTION void *worker(void *rounds) {
    for (long round = 0; round < (long)rounds; round++)
        probe();
    if ((long)rounds == 3)
        boom();
    return 0;
}

FUNCTION void threads(void) {
    pthread_t thread[3];
    pthread_create(&thread[0], 0, worker, (void *)500);
    pthread_create(&thread[1], 0, worker, (void *)700);
    pthread_join(thread[0], 0);
    pthread_join(thread[1], 0);
    pthread_create(&thread[2], 0, worker, (void *)3);
    pthread_join(thread[2], 0);
    STAY;
}

FUNCTION void descend(int depth, void (*last)(void)) {
    if (depth)
        descend(depth - 1, last);
    else
        last();
    STAY;
}

FUNCTION void recursion(void) { descend(3, probe); descend(40, boom); STAY; }

FUNCTION void third(void (*last)(void)) { last(); STAY; }
FUNCTION void second(void (*last)(void)) { third(last); }
FUNCTION void first(void (*last)(void)) { second(last); }
FUNCTION void tail(void) { first(probe); probe(); first(boom); STAY; }

FUNCTION void handler(int signal) {
    probe();
    if (signal == SIGUSR2)
        siglongjmp(signal_landing, 1);
    if (signal == SIGTERM)
        boom();
    STAY;
}

// With the system call in itself, so that the stack has nothing of the C library's.
FUNCTION void send(int signal) {
    long result = 62, pid = getpid();
    asm volatile("syscall" : "+a"(result) : "D"(pid), "S"((long)signal) : "rcx", "r11", "memory");
    probe();
    STAY;
}

FUNCTION void signals(void) {
    signal(SIGUSR1, handler), signal(SIGUSR2, handler), signal(SIGTERM, handler);
    send(SIGUSR1);
    if (!sigsetjmp(signal_landing, 1))
        send(SIGUSR2);
    probe();
    send(SIGTERM);
    STAY;
}

// The jump leads to the outermost of four calls of one function.
FUNCTION void leap(int depth) {
    if (depth == 3 && setjmp(landing)) {
        probe();
        return;
    }
    if (depth == 0)
        longjmp(landing, 1);
    leap(depth - 1);
    STAY;
}

FUNCTION void jumps(void) { leap(3); probe(); boom(); STAY; }

FUNCTION void overwrite(long address) { ((volatile long *)__builtin_frame_address(0))[1] = address; }
FUNCTION void smash(void) { overwrite(0x41414141); STAY; }
FUNCTION void smash_high(void) { overwrite(0x4141414141414141); STAY; }
FUNCTION void null_call(void) { third(0); STAY; }

FUNCTION void producer(void) {
    for (int round = 0; round < 5; round++, probe())
        write(1, "x", 1);
}

FUNCTION void consumer(void) {
    for (char letter; read(0, &letter, 1) == 1;)
        probe();
    boom();
    STAY;
}

// The seventh of 20 requests takes some 40,000 instructions, and the rest a few hundred.
FUNCTION void slow_path(void) { worker((void *)8000); STAY; }
FUNCTION void handle(int request) { request == 7 ? slow_path() : (void)worker((void *)50); STAY; }
FUNCTION void rare(void) { STAY; }
FUNCTION void *serve(void *unused) {
    for (int request = 1; request <= 20; request++)
        handle(request);
    rare();
    worker((void *)10);
    rare();
    return unused;
}

FUNCTION void server(void) {
    pthread_t thread;
    pthread_create(&thread, 0, serve, 0);
    pthread_join(thread, 0);
    STAY;
}

// Calls `probe` as often as each digit that it reads says, and answers.
FUNCTION void obey(void) {
    for (char digit; write(1, "", 1) == 1 && read(0, &digit, 1) == 1;)
        worker((void *)(100L * (digit - '0')));
}

// The same, but in a new child, and by one of two ways.
FUNCTION void fork_server(void) {
    for (char digit; write(1, "", 1) == 1 && read(0, &digit, 1) == 1; wait(0))
        if (fork() == 0) {
            digit & 1 ? first(probe) : descend(digit - '0', probe);
            _exit(0);
        }
}

FUNCTION void hang(void) { write(1, "", 1); pause(); STAY; }

// No branch in it needs a packet.
FUNCTION void bottomless(void) { dives++; bottomless(); STAY; }
FUNCTION void *overflow(void *unused) { bottomless(); return unused; }
FUNCTION void stack_overflow(void) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 16384);
    pthread_create(&thread, &small, overflow, 0);
    pthread_join(thread, 0);
}

FUNCTION void *become_tail(void *unused) { execl("known", "known", "tail", (char *)0); return unused; }
FUNCTION void thread_exec(void) {
    pthread_t thread;
    pthread_create(&thread, 0, become_tail, 0);
    while (1)
        probe();
}

#define SCENE(name) {#name, name}
static const struct { const char *name; void (*play)(void); } scenes[] = {
    SCENE(threads), SCENE(recursion), SCENE(tail), SCENE(signals), SCENE(jumps), SCENE(smash),
    SCENE(smash_high), SCENE(null_call), SCENE(producer), SCENE(consumer), SCENE(server), SCENE(obey),
    SCENE(fork_server), SCENE(hang), SCENE(stack_overflow), SCENE(thread_exec),
};

int main(int count, char **words) {
    for (unsigned index = 0; index < sizeof scenes / sizeof *scenes; index++)
        if (count > 1 && !strcmp(words[1], scenes[index].name))
            scenes[index].play();
    return 0;
}
