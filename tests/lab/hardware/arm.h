/* SPDX-License-Identifier: GPL-2.0-only */
/* The Arm board: a tracer, a TRBE and an SPE on each CPU, and a funnel into one TMC. */
#ifndef AUX_LAB_ARM_H
#define AUX_LAB_ARM_H

#include "lab.h"

/* The status of a TRBE or an SPE that has stopped because its buffer is full. */
#define BUFFER_FULL (BIT(17) | 1)

/* arm.c */
extern char *lab_sink;
u64 *lab_sysreg(u32 reg);
/* The value that a register of this CPU was last given. */
#define SYSREG(name) (*lab_sysreg(SYS_##name##_EL1))
void lab_set_interrupt(const char *device, bool pending);
bool lab_funnel_admits_this_cpu(void);

/* The claim tags, which every CoreSight component has. True if `offset` is one. */
static inline bool lab_write_claim(u32 *registers, u32 offset, u32 value)
{
	enum { CLAIMSET = 0xfa0, CLAIMCLR = 0xfa4 };

	if (offset == CLAIMSET)
		registers[CLAIMCLR / 4] |= value;
	else if (offset == CLAIMCLR)
		registers[CLAIMCLR / 4] &= ~value;
	return offset == CLAIMSET || offset == CLAIMCLR;
}

/* tracer.c */
extern const struct lab_unit lab_tracer;
u64 lab_tracer_read(u32 offset);
void lab_tracer_write(u32 offset, u64 value);
void lab_tracer_synchronise(void);

/* trbe.c */
u64 lab_trbe_id(void);
enum lab_state lab_trbe_state(void);
size_t lab_trbe_put(const u8 *bytes, size_t len);

/* tmc.c */
u32 lab_tmc_read(u32 offset);
void lab_tmc_write(u32 offset, u32 value);
void lab_tmc_put(const u8 *frames, size_t len);

/* spe.c */
extern const struct lab_unit lab_spe;
u64 lab_spe_id(void);
const char *lab_spe_device(int cpu);

#endif
