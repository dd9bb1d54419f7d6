/* Runs a command under a seccomp filter that refuses perf_event_open, as a container's does. */
#include <errno.h>
#include "seccomp.h"

int main(int argc, char **argv)
{
	struct sock_filter rules[] = {
		LOAD(nr),
		UNLESS(SYS_perf_event_open, 1),
		ANSWER(SECCOMP_RET_ERRNO | EPERM),
		ANSWER(SECCOMP_RET_ALLOW),
	};

	RUN_UNDER(rules, argc, argv);
}
