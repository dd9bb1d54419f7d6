/* Starts COUNT children, one at a time, and gives each a process group of its own. */
#include <sys/wait.h>
#include "work.h"

int main(int argc, char **argv)
{
	for (long left = number(argc, argv, 1, "COUNT"); left; left--) {
		pid_t child = fork();

		if (!child) {
			burn();
			_exit(0);
		}
		/* As a shell does. The child may be stopped by now. */
		setpgid(child, child);
		if (wait(NULL) < 0)
			err(1, "wait");
	}
	return 0;
}
