/*
 * A process to attach to. COUNT threads wait, and the main thread says "ready". On SIGUSR1 each
 * runs in_crew for MS milliseconds; the main thread exits, and a new one runs in_recruit.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include "work.h"

WORK(in_crew)
WORK(in_recruit)

static long milliseconds;
static pthread_barrier_t cue;

static void *member(void *unused)
{
	pthread_barrier_wait(&cue);
	in_crew(milliseconds);
	return unused;
}

static void *recruit(void *unused)
{
	in_recruit(milliseconds);
	return unused;
}

int main(int argc, char **argv)
{
	long count = number(argc, argv, 1, "COUNT MS");
	pthread_t thread;
	sigset_t go;

	milliseconds = number(argc, argv, 2, "COUNT MS");
	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	pthread_barrier_init(&cue, NULL, count + 1);
	while (count--) {
		if (pthread_create(&thread, NULL, member, NULL))
			errx(1, "cannot start a member");
	}
	puts("ready");
	fflush(stdout);
	sigwaitinfo(&go, NULL);
	pthread_barrier_wait(&cue);
	if (pthread_create(&thread, NULL, recruit, NULL))
		errx(1, "cannot start the recruit");
	/* pthread_exit would load libgcc, which guests lack. */
	syscall(SYS_exit, 0);
}
