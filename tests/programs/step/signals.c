// Signals that arrive at the same instruction on every run.
#define _GNU_SOURCE
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

static volatile int handled;

static void count(int signal) { handled++; }

static void skip_two_bytes(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
    handled++;
}

int main(void) {
    struct sigaction skip = {.sa_sigaction = skip_two_bytes, .sa_flags = SA_SIGINFO};
    struct sigaction trap = {.sa_handler = count, .sa_flags = SA_NODEFER};
    sigaction(SIGSEGV, &skip, 0);
    sigaction(SIGILL, &skip, 0);
    sigaction(SIGTRAP, &trap, 0);
    signal(SIGUSR1, count);
    signal(SIGUSR2, SIG_IGN);
    raise(SIGUSR1);
    raise(SIGUSR2);
    raise(SIGTRAP);
    // Faults in the middle of straight code, one of them in a branch.
    asm volatile("nop; movl (%%rax), %%eax; nop; ud2; nop; jmp *(%%rax); nop; int3; nop" : : "a"(0L));
    if (handled != 6)
        return 1;
    signal(SIGSEGV, SIG_DFL);
    asm volatile("nop; movl (%%rax), %%eax" : : "a"(0L));
    return 2;
}
