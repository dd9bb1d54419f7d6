/* Runs a command whose requests to enable a perf event succeed and do nothing. */
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include "seccomp.h"

int main(int argc, char **argv)
{
	struct sock_filter rules[] = {
		LOAD(nr),
		UNLESS(SYS_ioctl, 3),
		LOAD(args[1]),
		UNLESS(PERF_EVENT_IOC_ENABLE, 1),
		ANSWER(SECCOMP_RET_ERRNO),
		ANSWER(SECCOMP_RET_ALLOW),
	};

	RUN_UNDER(rules, argc, argv);
}
