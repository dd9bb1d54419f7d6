/* Named functions that burn a given amount of their thread's CPU time. */
#include <err.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define INLINE static inline __attribute__((always_inline))
/* QEMU crawls through a page that has a breakpoint. */
#define ON_ITS_OWN_PAGE __attribute__((noipa, aligned(16384)))

/*
 * The hardware knows a workload by this value in the register of a system call's sixth argument,
 * and counts the ticks on which one runs untraced.
 */
#ifndef WORKLOAD_MARK
#define WORKLOAD_MARK 0x1ab71e
#endif

/* Two instructions a turn. */
INLINE void burn_turns(long turns)
{
#ifdef __x86_64__
	asm volatile("mov %1, %%r9; 1: dec %0; jnz 1b; xor %%r9, %%r9"
		     : "+r"(turns) : "i"(WORKLOAD_MARK) : "r9", "cc");
#else
	asm volatile("movz x5, %1; movk x5, %2, lsl 16; 1: subs %0, %0, 1; b.ne 1b; mov x5, 0"
		     : "+r"(turns) : "i"(WORKLOAD_MARK & 0xffff), "i"(WORKLOAD_MARK >> 16) : "x5", "cc");
#endif
}

INLINE void burn(void)
{
	burn_turns(25000);
}

/*
 * A system call that the hardware can count as the calling function's own time.
 * On a loaded host, QEMU may deliver every tick inside the loop's system calls.
 */
INLINE long own_call(long call, long a, void *b, long c)
{
#ifdef __x86_64__
	asm volatile("mov %4, %%r9; syscall; xor %%r9, %%r9"
		     : "+a"(call) : "D"(a), "S"(b), "d"(c), "i"(WORKLOAD_MARK) : "rcx", "r9", "r11", "memory");
	return call;
#else
	register long x0 asm("x0") = a, x1 asm("x1") = (long)b, x2 asm("x2") = c;
	register long x5 asm("x5") = WORKLOAD_MARK, x8 asm("x8") = call;

	asm volatile("svc 0; mov x5, 0" : "+r"(x0), "+r"(x5) : "r"(x1), "r"(x2), "r"(x8) : "memory");
	return x0;
#endif
}

INLINE long cpu_microseconds(void)
{
	struct timespec now = { 0 };

	own_call(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now, 0);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#define BEAT_MICROSECONDS 250

static inline int start_beat(void)
{
	struct timespec beat = { .tv_nsec = BEAT_MICROSECONDS * 1000 };
	int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);

	if (timerfd_settime(timer, 0, &(struct itimerspec){ beat, beat }, NULL))
		err(1, "starting a timer");
	return timer;
}

/*
 * A loaded host delivers a guest's timer interrupts late, the module's among them.
 * So CPU time counts only as far as interrupts keep up with it.
 */
INLINE long progress(int timer, long *last)
{
	unsigned long long beats;
	long passed;

	if (own_call(SYS_read, timer, &beats, sizeof(beats)) < 0)
		return 0;
	passed = cpu_microseconds() - *last;
	*last += passed;
	return passed < 2 * BEAT_MICROSECONDS ? passed : 2 * BEAT_MICROSECONDS;
}

INLINE void work_for(long milliseconds)
{
	long last = cpu_microseconds();
	int timer = start_beat();

	for (long left = milliseconds * 1000; left > 0;) {
		burn();
		left -= progress(timer, &last);
	}
	close(timer);
}

#define WORK(name) __attribute__((noipa)) void name(long milliseconds) { work_for(milliseconds); }

static inline long number(int argc, char **argv, int index, const char *usage)
{
	char *end;
	long value = index < argc ? strtol(argv[index], &end, 10) : -1;

	if (value < 0 || *end)
		errx(2, "usage: %s %s", argv[0], usage);
	return value;
}
