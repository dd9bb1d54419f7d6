/* Runs COMMAND..., and the shell line LINE just as that starts a thread with a perf event open. */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include "work.h"

int main(int argc, char **argv)
{
	struct __ptrace_syscall_info call;
	int status, has_event = 0;
	pid_t pid;

	if (argc < 3)
		errx(2, "usage: %s LINE COMMAND...", argv[0]);
	pid = fork();
	if (!pid) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execvp(argv[2], argv + 2);
		err(127, "%s", argv[2]);
	}
	waitpid(pid, &status, 0);
	ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACESYSGOOD);
	for (;;) {
		ptrace(PTRACE_SYSCALL, pid, 0, 0);
		if (waitpid(pid, &status, 0) < 0 || !WIFSTOPPED(status))
			errx(1, "the command started no thread");
		ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call);
		if (call.op != PTRACE_SYSCALL_INFO_ENTRY)
			continue;
		has_event |= call.entry.nr == SYS_perf_event_open;
		if (has_event && (call.entry.nr == SYS_clone3 || call.entry.nr == SYS_clone))
			break;
	}
	if (system(argv[1]))
		errx(1, "the line failed");
	ptrace(PTRACE_DETACH, pid, 0, 0);
	waitpid(pid, &status, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
