/* Runs a command on a new terminal, types KEYS (once it has shown TEXT), and prints what it shows. */
#include <err.h>
#include <pty.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static char shown[1 << 16];
	const char *awaited = "";
	size_t length = 0;
	int terminal, status;
	ssize_t got;

	if (argc > 2 && !strcmp(argv[1], "--after")) {
		awaited = argv[2];
		argc -= 2;
		argv += 2;
	}
	if (argc < 3)
		errx(2, "usage: terminal [--after TEXT] KEYS COMMAND...");
	pid_t child = forkpty(&terminal, NULL, NULL, NULL);
	if (child < 0)
		err(1, "forkpty");
	if (!child) {
		execvp(argv[2], argv + 2);
		err(127, "%s", argv[2]);
	}
	do {
		if (awaited && strstr(shown, awaited)) {
			awaited = NULL;
			if (write(terminal, argv[1], strlen(argv[1])) < 0)
				err(1, "typing");
		}
		got = read(terminal, shown + length, sizeof(shown) - 1 - length);
	} while (got > 0 && (length += got));
	if (write(1, shown, length) < 0 || waitpid(child, &status, 0) < 0)
		err(1, "%s", argv[2]);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
