/* Runs a command at real-time priority, so that nothing takes its CPU. */
#include <err.h>
#include <sched.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: realtime COMMAND...");
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 50 }))
		err(1, "taking real-time priority");
	execvp(argv[1], argv + 1);
	err(127, "%s", argv[1]);
}
