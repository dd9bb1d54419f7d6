// SPDX-License-Identifier: GPL-2.0-only
/* An ETMv4 or ETE trace unit. Its packets go to the CPU's TRBE if that is on, and else to the funnel. */
#include "arm.h"

enum {
	PRGCTLR = 0x004, STATR = 0x00c, CONFIGR = 0x010, SYNCPR = 0x034, TRACEIDR = 0x040,
	VICTLR = 0x080, VIIECTLR = 0x084, VISSCTLR = 0x088,
	IDR0 = 0x1e0, IDR1 = 0x1e4, IDR2 = 0x1e8, IDR3 = 0x1ec, IDR4 = 0x1f0, IDR5 = 0x1f4,
	OSLSR = 0x304, ACVR0 = 0x400, AUTHSTATUS = 0xfb8, DEVARCH = 0xfbc,
};
#define CONFIGR_CONTEXT_ID BIT(6)
#define CONFIGR_TIMESTAMP BIT(11)
#define VICTLR_STARTED BIT(9)
#define PAIRS 4
/* Ticks never land on one given instruction, so a single address stands for this many bytes. */
#define ADDRESS_REACH 384

/* With the trace id, each makes a whole number of frames. */
#define SYNC 14
#define BLOCK 59
#define FRAME 16

static char *tracers[LAB_CPUS];
module_param_array(tracers, charp, NULL, 0444);
MODULE_PARM_DESC(tracers, "For each CPU: ete, etm4 or none. The default is etm4 where there is no TRBE");

static bool locked;
module_param(locked, bool, 0444);
MODULE_PARM_DESC(locked, "The firmware forbids tracing");

struct unit {
	u32 registers[SZ_4K / 4];
	u64 addresses[2 * PAIRS];
	size_t since_sync;
	bool must_synchronise;
};
static struct unit units[LAB_CPUS];
#define UNIT (&units[raw_smp_processor_id()])
#define REG(name) UNIT->registers[(name) / 4]

static bool is(const char *kind)
{
	const char *usual = !strcmp(lab_sink, "etr") || !strcmp(lab_sink, "etf") ? "etm4" : "ete";

	return !strcmp(tracers[raw_smp_processor_id()] ?: usual, kind);
}

u64 lab_tracer_read(u32 offset)
{
	switch (offset) {
	case STATR:
		return REG(PRGCTLR) & 1 ? 0 : 3;
	case IDR0:
		return is("ete") ? 0x2801cea1 : 0x28000ea1;
	case IDR1:
		return is("ete") ? 0x4100fff0 : 0x4100f440;
	case IDR2:
		return 0x488;
	case IDR3:
		return 0x017f0004;
	case IDR4:
		return 0x11170000 | PAIRS;
	case IDR5:
		return 0x284709ff;
	case OSLSR:
		return is("ete") ? 0x10 : 0x8;
	case AUTHSTATUS:
		/* An ETE under self-hosted trace works with its external signals off. */
		return locked || is("ete") ? 0x88 : 0xcc;
	case DEVARCH:
		return is("none") ? 0 : is("ete") ? 0x47705a13 : 0x47744a13;
	}
	return REG(offset);
}

void lab_tracer_synchronise(void)
{
	UNIT->must_synchronise = true;
}

void lab_tracer_write(u32 offset, u64 value)
{
	if (offset == PRGCTLR && value & 1)
		lab_tracer_synchronise();
	else if (offset == PRGCTLR)
		lab_source_last_block(&lab_tracer);
	else if (offset - ACVR0 < sizeof(UNIT->addresses))
		UNIT->addresses[(offset - ACVR0) / 8] = value;
	if (!lab_write_claim(UNIT->registers, offset, value))
		REG(offset) = value;
}

static enum lab_state state(bool user)
{
	u64 allowed = SYSREG(TRFCR) & BIT(!user);

	if (!(REG(PRGCTLR) & 1) || !allowed || locked)
		return LAB_OFF;
	return lab_trbe_state() == LAB_INTERRUPTING ? LAB_INTERRUPTING : LAB_RUNNING;
}

static bool passes(unsigned long ip)
{
	const u64 *addresses = UNIT->addresses;
	u32 included = REG(VIIECTLR) & 0xff, switches = REG(VISSCTLR);
	bool inside = !included;
	int i;

	for (i = 0; i < PAIRS; i++)
		inside |= included & BIT(i) && addresses[2 * i] <= ip && ip <= addresses[2 * i + 1];
	for (i = 0; switches && i < 2 * PAIRS; i++) {
		if (ip - addresses[i] >= ADDRESS_REACH)
			continue;
		if (switches & BIT(i))
			REG(VICTLR) |= VICTLR_STARTED;
		if (switches & BIT(16 + i))
			REG(VICTLR) &= ~VICTLR_STARTED;
	}
	return inside && REG(VICTLR) & VICTLR_STARTED;
}

/* A frame's even bytes use bit 0 to mark an id, so their data keeps that bit in the last byte. */
static size_t frame(const u8 *packets, size_t len, u8 *frames)
{
	const u8 *end = packets + len;
	u8 *out;
	int i;

	for (out = frames; packets < end; out += FRAME) {
		out[15] = 0;
		for (i = 0; i < 15; i++) {
			if (out == frames && !i) {
				out[i] = REG(TRACEIDR) << 1 | 1;
			} else if (i & 1) {
				out[i] = *packets++;
			} else {
				out[15] |= (*packets & 1) << i / 2;
				out[i] = *packets++ & ~1;
			}
		}
	}
	return out - frames;
}

/* The tracer cannot tell whether anything takes what it sends to the funnel. */
static size_t put_frames(const u8 *frames, size_t len)
{
	if (lab_funnel_admits_this_cpu())
		lab_tmc_put(frames, len);
	return len;
}

static size_t put_bytes(const u8 *bytes, size_t len)
{
	return lab_trbe_state() == LAB_OFF ? put_frames(bytes, len) : lab_trbe_put(bytes, len);
}

static bool put_packets(const u8 *packets, size_t len)
{
	u8 frames[4 * FRAME];

	UNIT->since_sync += len;
	if (lab_trbe_state() != LAB_OFF)
		return lab_trbe_put(packets, len) == len;
	return put_frames(frames, frame(packets, len, frames));
}

/* The two low bytes carry seven bits each, and the address has no bits 0 and 1. */
static u8 *encode_address(u8 *out, u8 header, u64 address)
{
	PUT(out, u8, header);
	PUT(out, u64, (address & ~0xffffULL) | (address >> 1 & 0x7f00) | (address >> 2 & 0x7f));
	return out;
}

/* Any number whose bits 46 and 47 are clear, as an address at which nothing is executed. */
static u8 *encode_number(u8 *out, u64 number)
{
	const u64 high = GENMASK_ULL(63, 48);

	return encode_address(out, 0x9d, (number & high) | (number & ~high) << 2);
}

/* Tracing turns on at the address and runs to the next branch. */
static bool put_block(const struct lab_block *block)
{
	/* A-Sync and Trace Info. */
	static const u8 sync[SYNC] = { [11] = 0x80, 0x01, 0x00 };
	bool with_id = REG(CONFIGR) & CONFIGR_CONTEXT_ID;
	u8 packets[BLOCK], *out = packets;
	int shift;

	if (UNIT->must_synchronise || (REG(SYNCPR) && UNIT->since_sync >> REG(SYNCPR))) {
		UNIT->must_synchronise = false;
		UNIT->since_sync = 0;
		put_packets(sync, SYNC);
	}
	PUT(out, u8, 0x04);		/* Trace On */
	out = encode_number(out, block->serial);
	out = encode_number(out, block->untraced);
	out = encode_address(out, 0x85, block->ip);
	/* The context: non-secure AArch64, at EL0 or EL1. */
	PUT(out, u8, 0x30 | !block->user | with_id << 7);
	if (with_id)
		PUT(out, u32, task_pid_nr(current));
	PUT(out, u8, 0xf7);		/* Atom: taken */
	if (REG(CONFIGR) & CONFIGR_TIMESTAMP) {
		PUT(out, u8, 0x02);
		for (shift = 0; shift < 56; shift += 7)
			PUT(out, u8, block->time >> shift | 0x80);
		PUT(out, u8, block->time >> 56);
	}
	memset(out, 0x80, packets + BLOCK - out);	/* The same context */
	return put_packets(packets, BLOCK);
}

static size_t block_size(void)
{
	return lab_trbe_state() == LAB_OFF ? 4 * FRAME : BLOCK;
}

const struct lab_unit lab_tracer = {
	.state = state,
	.passes = passes,
	.block_size = block_size,
	.put_block = put_block,
	.put_bytes = put_bytes,
};
