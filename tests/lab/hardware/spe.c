// SPDX-License-Identifier: GPL-2.0-only
/* An SPE: whole sample records, until the largest that it could write no longer fits. */
#include "arm.h"

#define RECORD 39
/* In PMBLIMITR. */
#define FILL_MODE GENMASK(2, 1)
#define DISCARD BIT(2)
#define LARGEST_RECORD_LOG2 6

static unsigned int spe = 1;
module_param(spe, uint, 0444);
MODULE_PARM_DESC(spe, "How many SPE PMUs share out the CPUs: 0, 1 or 2");

static bool is_second(int cpu)
{
	return spe == 2 && cpu == 1;
}

const char *lab_spe_device(int cpu)
{
	return is_second(cpu) ? "/spe1" : "/spe0";
}

u64 lab_spe_id(void)
{
	/* Filters by event, type, latency, missing event and data source; 12-bit counters. */
	const u64 features = 0x07 | BIT(6) | BIT(7) | BIT(4) | 2 << 16;
	/* It recommends a period of 1024, or 2048. */
	u64 interval = is_second(smp_processor_id()) ? 6 : 4;

	return features | LARGEST_RECORD_LOG2 << 12 | interval << 8;
}

static enum lab_state state(bool user)
{
	if (!(SYSREG(PMSCR) & (user ? PMSCR_EL1_E0SPE : PMSCR_EL1_E1SPE)) || !(SYSREG(PMBLIMITR) & PMBLIMITR_EL1_E))
		return LAB_OFF;
	if ((SYSREG(PMBLIMITR) & FILL_MODE) == DISCARD)
		return LAB_OFF;
	return SYSREG(PMBSR) & PMBSR_EL1_S ? LAB_INTERRUPTING : LAB_RUNNING;
}

static size_t room(void)
{
	return (SYSREG(PMBLIMITR) & ~(SZ_4K - 1ULL)) - SYSREG(PMBPTR);
}

static void advance(size_t len, size_t largest_record)
{
	atomic64_add(len, &lab_counters.written);
	SYSREG(PMBPTR) += len;
	if (room() < largest_record) {
		SYSREG(PMBSR) = BUFFER_FULL;
		lab_set_interrupt(lab_spe_device(smp_processor_id()), true);
	}
}

/* Bytes that are not records run right up to the limit. */
static size_t put_bytes(const u8 *bytes, size_t len)
{
	len = min(len, room());
	memcpy((u8 *)SYSREG(PMBPTR), bytes, len);
	advance(len, 1);
	return len;
}

/* A load whose data address is the serial number, and whose latencies are the untraced ticks. */
static bool put_block(const struct lab_block *block)
{
	u8 *out = (u8 *)SYSREG(PMBPTR), *end = out + RECORD;

	if (RECORD > room()) {
		atomic64_inc(&lab_counters.errors);
		return false;
	}
	memset(out, 0, RECORD);
	PUT(out, u8, 0xb0);	/* PC: non-secure, at EL0 or EL1 */
	PUT(out, u64, (block->ip & GENMASK_ULL(55, 0)) | BIT_ULL(63) | (u64)!block->user << 61);
	PUT(out, u16, 0x0049);	/* Operation: load */
	PUT(out, u8, 0x52);	/* Events: retired, level 1 access */
	PUT(out, u16, 0x0006);
	PUT(out, u8, 0xb2);	/* Data address */
	PUT(out, u64, block->serial);
	PUT(out, u8, 0x98);	/* Total latency */
	PUT(out, u16, block->untraced);
	PUT(out, u8, 0x99);	/* Issue latency */
	PUT(out, u16, block->untraced >> 16);
	if (SYSREG(PMSCR) & PMSCR_EL1_TS) {
		out = end - 9;
		PUT(out, u8, 0x71);
		PUT(out, u64, block->time);
	} else {
		end[-1] = 0x01;	/* End */
	}
	advance(RECORD, BIT(LARGEST_RECORD_LOG2));
	return true;
}

static bool passes(unsigned long ip)
{
	return true;
}

static size_t block_size(void)
{
	return RECORD;
}

const struct lab_unit lab_spe = {
	.state = state,
	.passes = passes,
	.block_size = block_size,
	.put_block = put_block,
	.put_bytes = put_bytes,
};
