/*
 * Process 1 of a guest: serves the host's requests, one at a time.
 *
 * Every field is a little-endian 64-bit length and that many bytes. A request is
 * three fields (verb, subject, payload) and so is its reply (status, output, errors).
 *
 *   run UID COMMAND     put PATH BYTES     get PATH -
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int channel;

static int write_all(int fd, const void *bytes, size_t len)
{
	for (ssize_t done; len; bytes = (const char *)bytes + done, len -= done) {
		done = write(fd, bytes, len);
		if (done < 0)
			return -1;
	}
	return 0;
}

static void send_bytes(const void *bytes, size_t len)
{
	if (write_all(channel, bytes, len))
		err(1, "writing to the host");
}

static void receive_bytes(void *bytes, size_t len)
{
	for (ssize_t done; len; bytes = (char *)bytes + done, len -= done) {
		done = read(channel, bytes, len);
		if (done <= 0)
			errx(1, "the host has gone");
	}
}

static char *receive_field(uint64_t *len)
{
	receive_bytes(len, sizeof(*len));
	char *bytes = calloc(*len + 1, 1);
	if (!bytes)
		err(1, "a field of %ju bytes", (uintmax_t)*len);
	receive_bytes(bytes, *len);
	return bytes;
}

static void send_text(const char *text)
{
	uint64_t len = strlen(text);

	send_bytes(&len, sizeof(len));
	send_bytes(text, len);
}

/* Sends as much as the file held on entry, and closes it. */
static void send_file(int fd)
{
	static char piece[1 << 16];
	uint64_t len = lseek(fd, 0, SEEK_END);

	send_bytes(&len, sizeof(len));
	for (uint64_t at = 0; at < len;) {
		ssize_t got = pread(fd, piece, len - at < sizeof(piece) ? len - at : sizeof(piece), at);
		if (got <= 0)
			errx(1, "a file shrank while it was being sent");
		send_bytes(piece, got);
		at += got;
	}
	close(fd);
}

static void reply(const char *error)
{
	send_text(error ? "1" : "0");
	send_text("");
	send_text(error ? error : "");
}

/* Output goes to files, so a process left in the background holds nothing up. */
static int output_file(void)
{
	int fd = memfd_create("output", MFD_CLOEXEC);

	if (fd < 0 || fcntl(fd, F_SETFL, O_APPEND))
		err(1, "making a file for output");
	return fd;
}

static void run(uid_t user, const char *command)
{
	char *environment[] = { "PATH=/case/bin:/bin", "HOME=/case", "RUST_BACKTRACE=0", NULL };
	int output = output_file(), errors = output_file(), status = 0;
	char text[16];
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	if (!child) {
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
		dup2(output, 1);
		dup2(errors, 2);
		if (setsid() >= 0 && !chdir("/case") && !setgroups(0, NULL) && !setgid(user) && !setuid(user))
			execle("/bin/sh", "sh", "-c", command, NULL, environment);
		err(127, "starting the shell");
	}
	while (wait(&status) != child)
		;
	snprintf(text, sizeof(text), "%d", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	send_text(text);
	send_file(output);
	send_file(errors);
}

static void put(const char *path, const char *bytes, size_t len)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);

	reply(fd < 0 || write_all(fd, bytes, len) ? strerror(errno) : NULL);
	close(fd);
}

static void get(const char *path)
{
	int fd = open(path, O_RDONLY);
	struct stat file;

	if (fd < 0 || fstat(fd, &file)) {
		reply(strerror(errno));
	} else if (!S_ISREG(file.st_mode)) {
		reply("not a regular file");
		close(fd);
	} else {
		send_text("0");
		send_file(fd);
		send_text("");
	}
}

/*
 * The kernel patches its scheduler as the first event opens and the last one closes,
 * and QEMU can crash a CPU that runs code while another patches it.
 */
static void keep_an_event_open(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE, .size = sizeof(attr), .config = PERF_COUNT_SW_DUMMY, .disabled = 1,
	};

	if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC) < 0)
		err(1, "opening an event");
}

int main(int argc, char **argv)
{
	channel = argc == 2 ? open(argv[1], O_RDWR | O_CLOEXEC) : -1;
	if (channel < 0)
		err(1, "opening the channel");
	umask(022);
	keep_an_event_open();
	reply(NULL);
	for (;;) {
		uint64_t len;
		char *verb = receive_field(&len), *subject = receive_field(&len);
		char *payload = receive_field(&len);

		if (!strcmp(verb, "run"))
			run(atoi(subject), payload);
		else if (!strcmp(verb, "put"))
			put(subject, payload, len);
		else
			get(subject);
		free(verb);
		free(subject);
		free(payload);
	}
}
