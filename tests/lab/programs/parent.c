/* Runs before_child, then `functions MS` as a child, then after_child. */
#include <sys/wait.h>
#include <unistd.h>
#include "work.h"

WORK(before_child)
WORK(after_child)

int main(int argc, char **argv)
{
	long milliseconds = number(argc, argv, 1, "MS");
	int status;

	before_child(milliseconds);
	pid_t child = fork();
	if (!child) {
		execl("/bin/functions", "functions", argv[1], NULL);
		err(127, "functions");
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		errx(1, "the child failed");
	after_child(milliseconds);
	return 0;
}
