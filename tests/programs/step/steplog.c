// steplog LOG COMMAND...: logs the address of each instruction that the command's first
// thread completes. It shares nothing with the recorder: no breakpoints and no decoder.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

// A string instruction traps after each round of its prefix, but is one instruction.
static int repeats(pid_t pid, unsigned long address) {
    unsigned long bytes = ptrace(PTRACE_PEEKTEXT, pid, address, 0);
    int has_prefix = 0;
    for (;; bytes >>= 8) {
        unsigned char byte = bytes;
        if (byte == 0xf2 || byte == 0xf3)
            has_prefix = 1;
        else if (byte != 0x66 && (byte & 0xf0) != 0x40)
            return has_prefix && byte >= 0xa4 && byte <= 0xaf;
    }
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    pid_t pid = fork();
    if (pid == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    FILE *log = fopen(argv[1], "w");
    struct user_regs_struct regs;
    int status, signal = 0;
    waitpid(pid, &status, 0);
    ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL);
    ptrace(PTRACE_GETREGS, pid, 0, &regs);
    for (;;) {
        unsigned long long before = regs.rip;
        ptrace(PTRACE_SINGLESTEP, pid, 0, signal);
        waitpid(pid, &status, 0);
        if (status >> 16 == PTRACE_EVENT_EXEC) {
            ptrace(PTRACE_SINGLESTEP, pid, 0, 0);
            waitpid(pid, &status, 0);
        }
        if (WIFEXITED(status))
            fprintf(log, "%llx\n", before);
        if (!WIFSTOPPED(status))
            return fclose(log) != 0;
        siginfo_t info;
        ptrace(PTRACE_GETSIGINFO, pid, 0, &info);
        ptrace(PTRACE_GETREGS, pid, 0, &regs);
        int trap = info.si_signo == SIGTRAP ? info.si_code : 0;
        int stepped = trap == TRAP_TRACE || trap == TRAP_BRKPT;
        // The SIGTRAP of an int3 or a raise() stands in for the step's own.
        int raised_trap = trap == SI_KERNEL || trap == SI_TKILL;
        int entered_handler = trap == SIGTRAP;
        signal = stepped || entered_handler ? 0 : info.si_signo;
        if (raised_trap || (stepped && !(regs.rip == before && repeats(pid, before))))
            fprintf(log, "%llx\n", before);
    }
}
