/* SPDX-License-Identifier: GPL-2.0-only */
/* What the Arm producers share. */
#ifndef AUX_LAB_ARM_H
#define AUX_LAB_ARM_H

#include "lab.h"

#define ETM_CONTEXT_ID BIT_ULL(14)
#define ETM_TIMESTAMP BIT_ULL(28)
#define ETM_RAW_BLOCK 59
#define ETM_FRAMED_BLOCK 64

/* Where a tracer's bytes go. The callbacks are those of lab_producer. */
struct lab_sink {
	bool framed;
	int min_pages;
	/* Runs with a segment just opened, and ends it if the sink cannot be had. */
	void (*enable)(struct lab_cpu *cpu);
	void (*end)(struct lab_cpu *cpu);
	size_t (*write)(struct lab_cpu *cpu, const u8 *bytes, size_t len);
};
extern const struct lab_sink lab_trbe, lab_etr;

/* limit.c: hardware that writes from a pointer up to a limit, then interrupts. */
struct lab_limit_rules {
	u8 pad;
	size_t alignment, minimum;
	unsigned int tries;
};
void lab_limit_set(struct lab_cpu *cpu, const struct lab_limit_rules *rules);

static inline size_t head_offset(struct lab_cpu *cpu)
{
	return cpu->handle.head & (cpu->ring->size - 1);
}

/* etm_packets.c */
void lab_etm_packets(u64 config, const struct lab_block *block, u8 *out);
void lab_etm_frames(u8 trace_id, const u8 *packets, u8 *out);

int lab_etm_init(void);
int lab_etr_init(void);
void lab_etr_exit(void);
int lab_spe_init(void);

#endif
