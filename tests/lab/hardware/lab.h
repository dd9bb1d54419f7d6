/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Trace hardware for QEMU guests, under the kernel's own drivers.
 *
 * A clock samples the running task, the source turns each sample into numbered blocks, and a
 * unit writes them as its registers say. A unit runs on its own CPU with interrupts off.
 */
#ifndef AUX_LAB_H
#define AUX_LAB_H

#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/version.h>

#define LAB_CPUS 2

/* What one block of packets says. */
struct lab_block {
	unsigned long ip;
	bool user;
	u64 time;	/* in counter ticks */
	u64 serial;	/* the CPU << 48 | its whole blocks before this one */
	u64 untraced;	/* the ticks so far on which this CPU's workload had no unit running */
};

enum lab_state {
	LAB_OFF,
	LAB_RUNNING,
	/* Its interrupt will be taken before the task runs on. */
	LAB_INTERRUPTING,
};

struct lab_unit {
	/* For code at this privilege level. */
	enum lab_state (*state)(bool user);
	/* Whether the address filters let this through. */
	bool (*passes)(unsigned long ip);
	size_t (*block_size)(void);
	/* False if the block was cut short, or not written. */
	bool (*put_block)(const struct lab_block *block);
	/* Returns how many of the bytes the hardware took. */
	size_t (*put_bytes)(const u8 *bytes, size_t len);
	/* Called at the end of each tick. */
	void (*ticked)(void);
};

/* Appends a little-endian value to a packet. */
#define PUT(out, type, value) ({			\
	type put_ = (value);				\
	__builtin_memcpy(out, &put_, sizeof(put_));	\
	(out) += sizeof(put_);				\
})

/* pt.c or arm.c */
extern const struct lab_unit *const lab_units[];	/* ends with NULL */
int lab_units_init(void);
void lab_units_exit(void);

/* clock.c */
extern unsigned int lab_tick_us;
int lab_clock_init(void);
void lab_clock_exit(void);

/* source.c */
struct lab_counters {
	atomic64_t written, truncations, interrupts, errors;
};
extern struct lab_counters lab_counters;
extern char *lab_replay;
int lab_source_init(void);
void lab_source_exit(void);
void lab_source_tick(struct pt_regs *regs);
void lab_source_last_block(const struct lab_unit *unit);
void lab_source_switch(void);

#endif
