/* Handles SIGTRAP twice, ignores it once and blocks it once, and says what it saw. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t handled;

static void count(int signal)
{
	handled += signal == SIGTRAP;
}

int main(void)
{
	sigset_t trap;
	int inherited = signal(SIGTRAP, count) == SIG_IGN, early;

	raise(SIGTRAP);
	raise(SIGTRAP);
	signal(SIGTRAP, SIG_IGN);
	raise(SIGTRAP);
	signal(SIGTRAP, count);
	sigemptyset(&trap);
	sigaddset(&trap, SIGTRAP);
	sigprocmask(SIG_BLOCK, &trap, NULL);
	raise(SIGTRAP);
	early = handled;
	sigprocmask(SIG_UNBLOCK, &trap, NULL);
	printf("ignored at first %d, handled %d and then %d\n", inherited, early, handled);
	return 0;
}
