/* Stops PID for LATE microseconds, lets it run for RUN, and stops it again for AWAY. */
#include <sched.h>
#include <signal.h>
#include "work.h"

int main(int argc, char **argv)
{
	const char *usage = "PID LATE RUN AWAY";
	pid_t pid = number(argc, argv, 1, usage);

	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 50 }))
		err(1, "taking real-time priority");
	for (int step = 2; step <= 4; step++) {
		kill(pid, step == 3 ? SIGCONT : SIGSTOP);
		usleep(number(argc, argv, step, usage));
	}
	kill(pid, SIGCONT);
	return 0;
}
