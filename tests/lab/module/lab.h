/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Stand-ins for trace hardware and its drivers, for QEMU guests only.
 *
 * A clock samples the traced task, the source turns each sample into numbered
 * blocks of packets, and a producer puts them in the AUX ring by its driver's
 * rules. All state in lab_cpu is touched on its own CPU with interrupts off.
 */
#ifndef AUX_LAB_H
#define AUX_LAB_H

#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/version.h>

#define LAB_MAX_BLOCK 128
#define LAB_MAX_FILTERS 8

/* What one block of packets says. */
struct lab_block {
	unsigned long ip;
	bool user;
	u64 time;	/* in counter ticks */
	u64 serial;	/* the ring's number << 48 | whole blocks before this one */
	u64 missed;	/* blocks so far that the hardware was not there to write */
};

struct lab_ring {
	u8 *bytes;	/* mapped twice in a row, so that a write may cross the end */
	size_t size;
	bool snapshot;
	u64 serial, missed;
	/* CoreSight only. The masks have a bit for each CPU. */
	const struct lab_sink *sink;
	unsigned long traced_cpus, announced_cpus;
	pid_t owner;
	u32 chunk_start[];	/* for each page, the first page of its allocation */
};

struct lab_filter {
	unsigned long start, size;
	enum perf_addr_filter_action_t action;
	bool ranged;
};

struct lab_event {
	struct rcu_head rcu;
	/* These three are used on the event that the user opened, not on its heirs. */
	bool started;
	u64 missed;
	size_t block_size;

	struct lab_filter filters[LAB_MAX_FILTERS];
	int nr_filters;
	bool halted;	/* by a stop filter, or awaiting a start filter */
};

struct lab_cpu {
	struct perf_event *event;	/* scheduled in, running or not */
	struct perf_event __rcu *cpu_wide;
	struct perf_output_handle handle;
	struct lab_ring *ring;	/* set exactly while a segment is open */
	size_t filled;		/* bytes of that segment */
	size_t interrupt_at, stop_at;	/* the hardware's limits, as values of filled */
	s64 credit;		/* bytes that the rate allows, in millionths */
	u64 last_time;
};
DECLARE_PER_CPU(struct lab_cpu, lab_cpus);

struct lab_producer {
	struct pmu pmu;
	size_t block_size;	/* unless its setup_aux sets another on the event */
	unsigned long absent_cpus;
	/* Refuses an event as the driver would, with a negative errno. */
	int (*check)(struct perf_event *event);
	/* Opens a segment if it can, with lab_begin. */
	void (*begin)(struct lab_cpu *cpu);
	/* Closes the open segment, with lab_end. */
	void (*end)(struct lab_cpu *cpu);
	void (*encode)(struct lab_cpu *cpu, const struct lab_block *block, u8 *out);
	/* Returns how many of the bytes the hardware took. */
	size_t (*write)(struct lab_cpu *cpu, const u8 *bytes, size_t len);
};

static inline struct lab_producer *producer_of(struct perf_event *event)
{
	return container_of(event->pmu, struct lab_producer, pmu);
}

static inline struct lab_event *lab_root(struct perf_event *event)
{
	return (event->parent ?: event)->pmu_private;
}

/* Appends a little-endian value to a packet. */
#define PUT(out, type, value) ({			\
	type put_ = (value);				\
	__builtin_memcpy(out, &put_, sizeof(put_));	\
	(out) += sizeof(put_);				\
})

/* clock.c */
extern unsigned int lab_tick_us;
int lab_clock_init(void);
void lab_clock_exit(void);
void lab_clock_run(void);

/* source.c */
struct lab_counters {
	atomic64_t offered, written, untraced, truncations, interrupts;
};
extern struct lab_counters lab_counters;
extern unsigned long lab_rate;
int lab_source_init(void);
void lab_source_exit(void);
void lab_source_tick(struct lab_cpu *cpu, struct perf_event *event, struct pt_regs *regs);
void lab_source_last_block(struct lab_cpu *cpu);

/* event.c */
int lab_register(struct lab_producer *producer, const char *name);
void lab_unregister_all(void);
struct perf_event *lab_event_watching(struct task_struct *task);
bool lab_begin(struct lab_cpu *cpu);
void lab_end(struct lab_cpu *cpu, size_t size);

/* ring.c */
void *lab_ring_setup(struct perf_event *event, void **pages, int nr_pages, bool snapshot);
void lab_ring_free(void *ring);
void lab_ring_mapped(struct perf_event *event, struct mm_struct *mm);
void lab_ring_append(struct lab_cpu *cpu, const u8 *bytes, size_t len);

/* filter.c */
void lab_filters_sync(struct perf_event *event);
void lab_filters_start(struct perf_event *event);
bool lab_filters_pass(struct perf_event *event, unsigned long ip);

/* sysfs.c */
struct lab_text {
	const char *path, *text;
};
__printf(3, 4) int lab_file(struct lab_producer *producer, const char *path, const char *format, ...);
int lab_files(struct lab_producer *producer, const struct lab_text *files, size_t count);
void lab_files_remove(void);

/* pt.c */
int lab_pt_init(void);

#endif
